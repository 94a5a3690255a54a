/* SPDX-License-Identifier: MIT */
/* Reads the stacks of target.py, under RDZV_TEST_PYTHON or else python3. */
#include <semaphore.h>
#include <stdio.h>

#include "common/text.h"
#include "inspect/deadline.h"
#include "inspect/process.h"
#include "inspect/python_stack.h"
#include "tests/unit/stacks/cases.h"

#define TARGET(...) ARGS(python(), "-B", source_path("tests/unit/stacks/target.py"), __VA_ARGS__)

static char stack[2 * RDZV_REPORT_STACK_MAX];

static const char *python(void)
{
    const char *given = rdzv_getenv("RDZV_TEST_PYTHON");

    return given ? given : "python3";
}

static struct process *start(const char *const *argv)
{
    struct process *target = process_start(argv, NULL);

    await(!process_running(target) || strstr(target->out, "version "));
    if (target->status == 127 || strstr(target->out, "version old"))
        skip_test("%s is not CPython 3.10 or later", python());
    return target;
}

/* In the form that target.py prints, with a star before a worker's frame. Empty on failure. */
static const char *read_stack(pid_t pid)
{
    struct rdzv_buffer encoded = {0}, text = {0};
    struct rdzv_frame frame;
    uint32_t count;

    enum rdzv_status status = rdzv_inspect_python_stack(pid, &encoded, &count);
    ck_assert_uint_le(encoded.size, status == RDZV_OK ? RDZV_REPORT_STACK_MAX : 0);
    for (struct rdzv_bytes rest = rdzv_mem(encoded.data, encoded.size);
         rdzv_frame_next(&rest, &frame); count--) {
        ck_assert_uint_le(frame.file.size, RDZV_REPORT_TEXT_MAX);
        rdzv_buffer_printf(&text, "%s%.*s:%u %.*s;", frame.flags & RDZV_FRAME_OF_WORKER ? "*" : "",
                           (int)frame.file.size, (const char *)frame.file.data, frame.line,
                           (int)frame.function.size, (const char *)frame.function.data);
    }
    ck_assert_uint_eq(count, 0);
    snprintf(stack, sizeof(stack), "%s", text.data ? (const char *)text.data : "");
    rdzv_buffer_free(&text);
    rdzv_buffer_free(&encoded);
    return stack;
}

START_TEST(a_stack_is_as_python_sees_it_with_the_gil_held_and_when_stopped)
{
    struct process *target = start(TARGET("varied"));
    const char *expected = process_wait_line(target, "stack ");

    await(strcmp(read_stack(target->pid), expected) == 0);
    ck_assert_str_eq(stack, expected);
    process_suspend(target);
    await(read_stack(target->pid)[0]);
    ck_assert_str_eq(stack, expected);
    ck_assert_int_eq(process_state(target->pid), 'T');
    process_free(target);
}
END_TEST

START_TEST(a_long_path_keeps_whole_characters_of_its_end)
{
    struct process *target = start(TARGET("long_name"));

    await(strstr(read_stack(target->pid), " hold_gil;"));
    assert_contains(stack, " hold_gil;\xe6\x95\xb0");
    assert_contains(stack, "\xe6\x95\xb0/end.py:1 inner;");
    process_free(target);
}
END_TEST

START_TEST(a_deep_stack_keeps_its_innermost_frames_and_the_users)
{
    struct process *target = start(TARGET("deep"));

    await(strstr(read_stack(target->pid), " forward;") && strstr(stack, " layer49;"));
    ck_assert_ptr_eq(strstr(stack, " layer49;"), strchr(stack, ' '));
    assert_contains(stack, " layer44;");
    assert_contains(stack, "/model.py:1 forward;");
    assert_contains(stack, " middle;");
    assert_contains(stack, " deep;");
    assert_contains(stack, " <module>;");
    process_free(target);
}
END_TEST

START_TEST(a_running_process_gives_only_stacks_that_it_can_have)
{
    struct process *target = start(TARGET("busy"));

    process_wait_line(target, "started");
    for (int i = 0; i < 100; i++) {
        await(read_stack(target->pid)[0]);
        assert_contains(stack, " busy;");
        assert_contains(stack, " <module>;");
        if (strstr(stack, " count;"))
            assert_contains(stack, " work;");
    }
    ck_assert(process_running(target));
    process_free(target);
}
END_TEST

static const char *const start_methods[] = {"fork", "spawn", "forkserver"};

START_TEST(a_rank_in_a_data_loader_shows_its_stuck_worker_first)
{
    struct process *target =
        start(TARGET("with_workers", start_methods[_i], "torch/utils/data/dataloader.py"));
    const char *worker = process_wait_line(target, "stack ");
    const char *expected = formatted("*%.*s", (int)strcspn(worker, ";") + 1, worker);

    await(strstr(read_stack(target->pid), expected) == stack && !strchr(stack + 1, '*'));
    ck_assert_ptr_eq(strstr(stack, expected), stack);
    ck_assert_ptr_null(strchr(stack + 1, '*'));
    assert_contains(stack, "/dataloader.py:1 _try_get_data;");
    process_free(target);
}
END_TEST

START_TEST(a_rank_elsewhere_shows_no_worker)
{
    struct process *target = start(TARGET("with_workers", "fork", "torch/other.py"));

    process_wait_line(target, "stack ");
    await(strstr(read_stack(target->pid), " _try_get_data;"));
    assert_contains(stack, " _try_get_data;");
    ck_assert_ptr_null(strchr(stack, '*'));
    process_free(target);
}
END_TEST

START_TEST(python_is_the_program_of_a_pipeline)
{
    const char *script = "command -v \"$0\" >&2 || exit 127; \"$0\" -B \"$1\" hold_gil | cat";
    struct process *target =
        start(ARGS("sh", "-c", script, python(), source_path("tests/unit/stacks/target.py")));
    const char *expected = process_wait_line(target, "stack ");
    struct rdzv_process_view view;

    rdzv_inspect_process(target->pid, &view);
    await(strcmp(read_stack(view.pid), expected) == 0);
    ck_assert_str_eq(stack, expected);
    ck_assert_int_eq(kill(view.pid, SIGKILL), 0);
    process_free(target);
}
END_TEST

START_TEST(other_processes_have_no_stack)
{
    struct process *ended = process_run(ARGS("true"), NULL);
    struct rdzv_buffer out = {0};
    enum rdzv_status status;
    uint32_t count;

    await((status = rdzv_inspect_python_stack(getpid(), &out, &count)) != RDZV_ERR_TIMEOUT);
    ck_assert_int_eq(status, RDZV_ERR_UNSUPPORTED);
    await((status = rdzv_inspect_python_stack(ended->pid, &out, &count)) != RDZV_ERR_TIMEOUT);
    ck_assert_int_eq(status, RDZV_ERR_NOT_FOUND);
    ck_assert_uint_eq(out.size + count, 0);
    process_free(ended);
}
END_TEST

static sem_t unblocked;

static enum rdzv_status read_when_unblocked(pid_t pid, struct rdzv_buffer *out)
{
    if (pid == 1) {
        sem_wait(&unblocked);
        sem_post(&unblocked);
    }
    rdzv_buffer_append(out, "x", 1);
    return RDZV_OK;
}

START_TEST(a_read_that_blocks_holds_up_neither_the_caller_nor_other_processes)
{
    uint64_t soon = rdzv_now_ms() + 10, late = rdzv_now_ms() + 1000 * (uint64_t)PROCESS_WAIT_MS;
    struct rdzv_buffer out = {0};

    ck_assert_int_eq(sem_init(&unblocked, 0, 0), 0);
    ck_assert_int_eq(rdzv_read_by_deadline(read_when_unblocked, 1, soon, &out), RDZV_ERR_TIMEOUT);
    ck_assert_int_eq(rdzv_read_by_deadline(read_when_unblocked, 1, late, &out), RDZV_ERR_TIMEOUT);
    ck_assert_int_eq(rdzv_read_by_deadline(read_when_unblocked, 2, late, &out), RDZV_OK);
    rdzv_buffer_free(&out);

    sem_post(&unblocked);
    await(rdzv_read_by_deadline(read_when_unblocked, 1, late, &out) == RDZV_OK);
    ck_assert_uint_eq(out.size, 1);
    rdzv_buffer_free(&out);
}
END_TEST

void add_python_tests(TCase *tcase)
{
    tcase_add_test(tcase, a_stack_is_as_python_sees_it_with_the_gil_held_and_when_stopped);
    tcase_add_test(tcase, a_long_path_keeps_whole_characters_of_its_end);
    tcase_add_test(tcase, a_deep_stack_keeps_its_innermost_frames_and_the_users);
    tcase_add_test(tcase, a_running_process_gives_only_stacks_that_it_can_have);
    tcase_add_loop_test(tcase, a_rank_in_a_data_loader_shows_its_stuck_worker_first, 0,
                        ARRAY_SIZE(start_methods));
    tcase_add_test(tcase, a_rank_elsewhere_shows_no_worker);
    tcase_add_test(tcase, python_is_the_program_of_a_pipeline);
    tcase_add_test(tcase, other_processes_have_no_stack);
    tcase_add_test(tcase, a_read_that_blocks_holds_up_neither_the_caller_nor_other_processes);
}
