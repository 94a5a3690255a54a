/* SPDX-License-Identifier: MIT */
/* Whole reads and writes, threads, and error details. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "common/thread.h"
#include "tests/lib/files.h"
#include "tests/lib/random.h"
#include "tests/unit/common/cases.h"

static uint8_t payload[4 << 20];

struct transfer {
    int ends[2];
    struct rdzv_buffer received;
    bool written, read;
};

static void *write_payload(void *argument)
{
    struct transfer *transfer = argument;

    transfer->written = rdzv_write_all(transfer->ends[1], payload, sizeof(payload));
    close(transfer->ends[1]);
    return NULL;
}

static void *read_payload(void *argument)
{
    struct transfer *transfer = argument;

    transfer->read = rdzv_read_to_end(transfer->ends[0], sizeof(payload), &transfer->received);
    return NULL;
}

static void do_nothing(int signal)
{
    (void)signal;
}

/* The signals go to this thread alone, which writes in one run and reads in the other. */
START_TEST(a_transfer_outlasts_short_counts_and_signals)
{
    void *(*const sides[])(void *) = {write_payload, read_payload};
    uint64_t state = random_seed();
    struct transfer transfer = {0};
    pthread_t thread;

    random_fill(&state, payload, sizeof(payload));
    ck_assert_int_eq(pipe(transfer.ends), 0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    ck_assert_int_eq(rdzv_thread_start(&thread, "other", sides[!_i], &transfer), RDZV_OK);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    sides[_i](&transfer);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    pthread_join(thread, NULL);

    ck_assert(transfer.written && transfer.read);
    ck_assert_uint_eq(transfer.received.size, sizeof(payload));
    ck_assert(memcmp(transfer.received.data, payload, sizeof(payload)) == 0);
    rdzv_buffer_free(&transfer.received);
    close(transfer.ends[0]);
}
END_TEST

START_TEST(failed_reads_and_writes_say_why)
{
    const char *path = temp_path("file");
    struct rdzv_buffer buffer = {0};

    write_file(path, "12345", 5);
    int fd = open(path, O_RDONLY);
    ck_assert(!rdzv_read_to_end(fd, 4, &buffer) && errno == EFBIG);
    ck_assert(!rdzv_write_all(fd, "x", 1) && errno == EBADF);
    rdzv_buffer_free(&buffer);
    ck_assert(!rdzv_read_to_end(-1, 4, &buffer) && errno == EBADF);
    rdzv_buffer_free(&buffer);
    close(fd);
}
END_TEST

START_TEST(random_bytes_fill_the_whole_array)
{
    uint64_t words[512] = {0};

    ck_assert(rdzv_random_bytes(words, sizeof(words)));
    ck_assert(words[0] != 0 && words[511] != 0 && words[0] != words[511]);
}
END_TEST

static void *fail_and_note_mask(void *mask)
{
    rdzv_set_errmsg("theirs");
    pthread_sigmask(SIG_SETMASK, NULL, mask);
    return NULL;
}

START_TEST(a_thread_has_its_own_detail_and_takes_no_signals)
{
    sigset_t theirs, mine;
    pthread_t thread;

    rdzv_set_errmsg("mine");
    ck_assert_int_eq(rdzv_thread_start(&thread, "other", fail_and_note_mask, &theirs), RDZV_OK);
    pthread_join(thread, NULL);
    pthread_sigmask(SIG_SETMASK, NULL, &mine);
    ck_assert(sigismember(&theirs, SIGUSR1) && !sigismember(&mine, SIGUSR1));
    ck_assert_str_eq(rdzv_errmsg(), "mine");
}
END_TEST

START_TEST(a_detail_can_wrap_the_last_one_and_keeps_errno)
{
    errno = ENOENT;
    enum rdzv_status inner = rdzv_fail_errno("open %s", "a");
    enum rdzv_status outer = rdzv_fail(RDZV_ERR_DENIED, "load: %s", rdzv_errmsg());
    int error = errno;

    ck_assert(inner == RDZV_ERR_SYSTEM && outer == RDZV_ERR_DENIED && error == ENOENT);
    ck_assert_str_eq(rdzv_errmsg(), "load: open a: No such file or directory");
}
END_TEST

START_TEST(a_long_detail_is_cut)
{
    for (int length = RDZV_ERRMSG_MAX - 3; length < RDZV_ERRMSG_MAX + 3; length++) {
        rdzv_set_errmsg_errno("%*s", length, "");
        ck_assert_uint_eq(strlen(rdzv_errmsg()), RDZV_ERRMSG_MAX - 1);
    }
}
END_TEST

START_TEST(every_status_has_a_text_of_its_own)
{
    const char *unknown = rdzv_strerror((enum rdzv_status)1000);

    ck_assert_str_eq(rdzv_strerror((enum rdzv_status)UINT32_MAX), unknown);
    for (enum rdzv_status status = RDZV_OK; status <= RDZV_ERR_NETWORK; status++) {
        ck_assert_str_ne(rdzv_strerror(status), unknown);
        for (enum rdzv_status earlier = RDZV_OK; earlier < status; earlier++)
            ck_assert_str_ne(rdzv_strerror(status), rdzv_strerror(earlier));
    }
}
END_TEST

void add_system_tests(TCase *tcase)
{
    tcase_add_loop_test(tcase, a_transfer_outlasts_short_counts_and_signals, 0, 2);
    tcase_add_test(tcase, failed_reads_and_writes_say_why);
    tcase_add_test(tcase, random_bytes_fill_the_whole_array);
    tcase_add_test(tcase, a_thread_has_its_own_detail_and_takes_no_signals);
    tcase_add_test(tcase, a_detail_can_wrap_the_last_one_and_keeps_errno);
    tcase_add_test(tcase, a_long_detail_is_cut);
    tcase_add_test(tcase, every_status_has_a_text_of_its_own);
}
