# SPDX-License-Identifier: MIT

noinst_LTLIBRARIES += common/libcommon.la
common_libcommon_la_SOURCES = \
	common/address.c common/address.h \
	common/buffer.c common/buffer.h \
	common/cgroup.c common/cgroup.h \
	common/cidr.c common/cidr.h \
	common/clock.h \
	common/descriptor.c common/descriptor.h \
	common/endpoint.c common/endpoint.h \
	common/fields.c common/fields.h \
	common/io.c common/io.h \
	common/limit.c common/limit.h \
	common/loader.h \
	common/memory_headroom.c common/memory_headroom.h \
	common/node_address.c common/node_address.h \
	common/options.c common/options.h \
	common/path.c common/path.h \
	common/peer.c common/peer.h \
	common/peer_finder.c common/peer_finder.h \
	common/peer_timeout.h \
	common/proc.c common/proc.h \
	common/ranges.c common/ranges.h \
	common/report.c common/report.h \
	common/socket_file.c common/socket_file.h \
	common/source_file.c common/source_file.h \
	common/table.c common/table.h \
	common/text.c common/text.h \
	common/thread.c common/thread.h \
	common/torch_wire.c common/torch_wire.h \
	common/units.c common/units.h \
	common/util.h \
	common/wire.c common/wire.h

# A separate library because it needs OpenSSL.
noinst_LTLIBRARIES += common/libtls.la
common_libtls_la_SOURCES = \
	common/relay.c common/relay.h \
	common/tls.c common/tls.h \
	common/token.c common/token.h \
	common/user_key.c common/user_key.h
common_libtls_la_LIBADD = $(OPENSSL_LIBS)

# A separate library because it has state: librdzv-coll must share librdzv's copy.
noinst_LTLIBRARIES += common/liberror.la
common_liberror_la_SOURCES = common/error.c common/error.h

# A separate library because only programs may print.
noinst_LTLIBRARIES += common/libstderr.la
common_libstderr_la_SOURCES = common/stderr_writer.c common/stderr_writer.h
