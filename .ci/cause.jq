# From Meson's testlog.json: why the program $name failed, in a few lines. That is the failed checks, and the top of
# each stack in a sanitizer's report.
select(.name == $name)
| [.result, ((.stderr // "") + (.stdout // "") | split("\n")[]
  | select(test("Sanitizer|runtime error|^ +(#[0-2] |\\S.* of size )|^\\S+\\.[ch]:[0-9]+: |FAILED")) | .[:160])]
| "\n    " + (.[:14] | join("\n    "))
