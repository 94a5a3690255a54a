# SPDX-License-Identifier: MIT
# Expands a man page's "@include PAGE.md" lines, so that the manual has one source. The result is
# Markdown, for lowdown. "only A|B" or "except A|B" after the page's name selects among its "##"
# sections. The text before the first one is the section "Description". "@header FILE" is that public header.
# Run it with -v docs=FOLDER -v self='NAME(SECTION)'.

BEGIN {
    man["c-api.md"] = "librdzv(3)"
    man["collectives.md"] = "librdzv-coll(3)"
    man["daemon.md"] = "rdzvd(8)"
    man["daemon.md#the-file"] = man["daemon.md#settings"] = man["daemon.md#limits"] = "rdzvd.conf(5)"
    man["rdzv-perf.md"] = "rdzv-perf(1)"
    man["rdzv-run.md"] = "rdzv-run(1)"
    man["relay.md"] = "rdzv-relay(1)"
    man["store-cli.md"] = "store-cli(1)"
}

function fail(message) {
    printf "%s:%d: %s\n", FILENAME, FNR, message >"/dev/stderr"
    exit 1
}

# What stands for a link's target: its man page, or else the installed Markdown file.
function citation(target,    file) {
    file = target = (target ~ /^#/ ? page : "") target
    sub(/#.*/, "", file)
    if (!(target in man))
        target = file
    if (target in man)
        return man[target] == self ? "" : " (see " man[target] ")"
    return file ~ /\// || file == page ? "" : " (see *@docdir@/" file "*)"
}

function cite_links(text,    link) {
    while (match(text, /\[[^][]*\]\([^():]*\)/)) {
        split(substr(text, RSTART + 1, RLENGTH - 2), link, /\]\(/)
        text = substr(text, 1, RSTART - 1) link[1] citation(link[2]) substr(text, RSTART + RLENGTH)
    }
    return text
}

# A terminal is too narrow for tables of sentences, so a row becomes a term and its definitions.
function print_row(line,    cells, count, i, label, mark) {
    count = split(substr(line, 2), cells, / \|/) - 1
    row++
    for (i = 1; i <= count; i++) {
        sub(/^ +/, "", cells[i])
        if (row == 1)
            header[i] = cells[i]
        if (row <= 2 || cells[i] == "")
            continue
        label = count == 2 || header[i] ~ /^(Meaning|Does|Effect)?$/ ? "" : header[i] ": "
        gsub(/\\\|/, "|", cells[i])
        print (mark ? mark label : "\n") cells[i]
        mark = ": "
    }
}

function print_line(line) {
    if (line !~ /^\|/)
        row = 0
    if (line ~ /^\|/)
        print_row(cite_links(line))
    else if (line ~ /^##/)
        print substr(line ~ /^## / ? toupper(line) : line, 2)
    else
        print cite_links(line)
}

# A header holds its calls' contracts. Its first comment is the licence tag.
$1 == "@header" {
    path = docs "/../include/rdzv/" $2
    print "```"
    while ((found = (getline line <path)) > 0) {
        if (line !~ /SPDX-License/)
            print line
    }
    print "```"
    if (found < 0)
        fail("cannot read " path)
    next
}

$1 != "@include" {
    print
    next
}

{
    page = $2
    path = docs "/" page
    is_only = $3 == "only"
    sub(/^@include [^ ]* *(only |except )?/, "")
    split($0, names, "|")
    split("", seen)
    while ((found = (getline line <path)) > 0) {
        if (line ~ /^ *```/)
            fenced = !fenced
        if (!fenced && line ~ /^# /)
            line = "## Description"
        if (!fenced && line ~ /^## /)
            seen[section = substr(line, 4)]
        if ((index("|" $0 "|", "|" section "|") > 0) != is_only)
            continue
        if (fenced)
            print line
        else
            print_line(line)
    }
    close(path)
    print ""
    if (found < 0)
        fail("cannot read " path)
    for (i in names) {
        if (!(names[i] in seen))
            fail(page " has no section \"" names[i] "\"")
    }
}
