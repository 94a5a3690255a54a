# SPDX-License-Identifier: MIT
# Expands a man page's "@include PAGE.md" lines to scdoc, so that the manual has one source.
# "only A|B" or "except A|B" after the page's name selects among its "##" sections. The text
# before the first one is the section "Description". Run it with -v docs=FOLDER.

function fail(message) {
    printf "%s:%d: %s\n", FILENAME, FNR, message >"/dev/stderr"
    exit 1
}

function without_links(text,    link) {
    while (match(text, /\[[^][]*\]\([^()]*\)/)) {
        link = substr(text, RSTART + 1, RLENGTH - 1)
        text = substr(text, 1, RSTART - 1) substr(link, 1, index(link, "](") - 1) \
            substr(text, RSTART + RLENGTH)
    }
    return text
}

# Code becomes bold, and emphasis is dropped.
function inline(text,    out, i, c, in_code) {
    text = without_links(text)
    for (i = 1; i <= length(text); i++) {
        c = substr(text, i, 1)
        if (c == "`") {
            in_code = !in_code
            out = out "*"
        } else if (c != "*" || in_code) {
            out = out (c ~ /[\\*_+]/ || (i == 1 && c ~ /[][|:;#-]/) ? "\\" : "") c
        }
    }
    return out
}

function end_paragraph() {
    if (paragraph != "")
        print marker inline(paragraph)
    paragraph = marker = ""
}

function split_row(line, cells,    count, i) {
    gsub(/\\\|/, "\001", line)
    gsub(/^\| *| *\|$/, "", line)
    count = split(line, cells, / *\| */)
    for (i = 1; i <= count; i++)
        gsub(/\001/, "|", cells[i])
    return count
}

# A terminal is too narrow for tables of sentences, so a row becomes a term and its description.
function table_row(line,    cells, count, i, label, has_term, separator) {
    if (!columns) {
        columns = split_row(line, header)
        return
    }
    if (line ~ /^[-|: ]*$/)
        return
    count = split_row(line, cells)
    for (i = 1; i <= count; i++) {
        if (cells[i] == "")
            continue
        label = columns == 2 || header[i] ~ /^(Meaning|Does|Effect)?$/ ? "" : header[i] ": "
        if (!has_term++) {
            printf "%s", inline(cells[i])
            separator = "\n\t"
        } else {
            printf "%s%s", separator, inline(label cells[i])
            separator = "++\n"
        }
    }
    print "\n"
}

function convert(line) {
    if (line ~ /^ *```/) {
        end_paragraph()
        in_block = !in_block
        print (in_block ? "\n```" : "```\n")
    } else if (in_block) {
        gsub(/\\/, "&&", line)
        print line
    } else if (paragraph == "" && sub(/^    /, "", line)) {
        gsub(/\\/, "&&", line)
        print "```\n" line "\n```"
    } else if (line ~ /^\|/) {
        table_row(line)
    } else if (line ~ /^(#|$)/) {
        end_paragraph()
        columns = 0
        if (sub(/^###+ /, "", line))
            print "## " line
        else if (sub(/^## /, "", line))
            print "# " toupper(line)
        else
            print ""
    } else if (line ~ /^(-|[0-9]+\.) /) {
        end_paragraph()
        marker = line ~ /^-/ ? "- " : ". "
        paragraph = substr(line, index(line, " ") + 1)
    } else {
        sub(/^ +/, "", line)
        paragraph = paragraph (paragraph == "" ? "" : " ") line
    }
}

function include(page, mode, list,    path, line, section, fenced, count, names, listed, seen, i) {
    path = docs "/" page
    count = split(list, names, "|")
    for (i = 1; i <= count; i++)
        listed[names[i]]
    while ((getline line <path) > 0) {
        if (line ~ /^ *```/)
            fenced = !fenced
        if (!fenced && line ~ /^# /)
            line = "## Description"
        if (!fenced && line ~ /^## /)
            seen[section = substr(line, 4)]
        if ((section in listed) == (mode == "only"))
            convert(line)
    }
    close(path)
    convert("")
    if (section == "")
        fail("cannot read " path)
    for (i = 1; i <= count; i++) {
        if (!(names[i] in seen))
            fail(page " has no section \"" names[i] "\"")
    }
}

$1 == "@include" {
    sections = $0
    sub(/^@include [^ ]* *(only |except )?/, "", sections)
    include($2, $3, sections)
    next
}

{ print }
