# SPDX-License-Identifier: MIT

include tools/store-cli/local.mk
