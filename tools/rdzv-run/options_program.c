/* SPDX-License-Identifier: MIT */
/* Decides whether PROGRAM is run by itself or, as torchrun runs it, by Python. */
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/rdzv-run/options_parts.h"
#include "tools/rdzv-run/report.h"

/* How the command that pip installs names its environment's Python. It is not for the ranks. */
#define DEFAULT_PYTHON "RDZV_DEFAULT_PYTHON"

enum {
    /* The interpreter, -u, and either -m or -c with its code. */
    PYTHON_WORDS_MAX = 4
};

static bool is_file(const char *path)
{
    struct stat file;

    return stat(path, &file) == 0 && S_ISREG(file.st_mode);
}

static bool is_executable(const char *path)
{
    return is_file(path) && access(path, X_OK) == 0;
}

/* Whether execvp() would find something to run. */
static bool is_command(const char *name)
{
    if (strchr(name, '/'))
        return is_executable(name);
    for (const char *rest = getenv("PATH"); rest;) {
        int length = (int)strcspn(rest, ":");
        char path[PATH_MAX];
        int size = snprintf(path, sizeof(path), "%.*s%s%s", length, rest, length ? "/" : "", name);

        if (size < (int)sizeof(path) && is_executable(path))
            return true;
        rest = rest[length] ? rest + length + 1 : NULL;
    }
    return false;
}

static bool is_binary(const char *path)
{
    char magic[SELFMAG];
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return false;

    bool is_elf = read(fd, magic, SELFMAG) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;

    close(fd);
    return is_elf;
}

static bool needs_python(const struct command_line *line, bool torch)
{
    const char *name = line->program[0];

    if (given(line, SET_RUN_PATH))
        return true;
    if (given(line, SET_MODULE) && given(line, SET_NO_PYTHON))
        usage_error("--no-python: a module needs Python: leave out this flag or -m");
    if (given(line, SET_MODULE) || given(line, SET_NO_PYTHON))
        return given(line, SET_MODULE);
    if (line->is_torchrun)
        return is_file(name) ? !is_binary(name) : !is_command(name);
    return torch && is_python_script(name) && is_file(name) && !is_command(name);
}

static const char *find_python(void)
{
    const char *python = rdzv_getenv("PYTHON_EXEC");

    if (!python)
        python = rdzv_getenv(DEFAULT_PYTHON);
    if (!python)
        python = is_command("python") ? "python" : "python3";
    return python;
}

static size_t add_python(const char **words, const struct command_line *line)
{
    size_t count = 0;

    words[count++] = find_python();
    words[count++] = "-u";
    if (given(line, SET_RUN_PATH)) {
        words[count++] = "-c";
        words[count++] =
            "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')";
    } else if (given(line, SET_MODULE)) {
        words[count++] = "-m";
    }
    return count;
}

char **options_read_program(const struct command_line *line, bool torch)
{
    char **arguments = line->program + 1;
    size_t count = 0;

    /* To argparse, a "--" after the script still ends the launcher's own flags. */
    if (line->is_torchrun && arguments[0] && strcmp(arguments[0], "--") == 0)
        arguments++;
    while (arguments[count])
        count++;

    const char **words = calloc(PYTHON_WORDS_MAX + 1 + count + 1, sizeof(char *));

    if (!words) {
        report("out of memory for the ranks' command");
        exit(EXIT_LAUNCHER);
    }

    size_t first = needs_python(line, torch) ? add_python(words, line) : 0;

    unsetenv(DEFAULT_PYTHON);
    words[first] = line->program[0];
    memcpy(words + first + 1, arguments, count * sizeof(char *));
    return (char **)words;
}
