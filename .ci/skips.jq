# From one program's record in Meson's testlog.json: PROGRAM if it was skipped, else PROGRAM:CASE for each skipped case.
(.name | split(" ")[-1]) as $program
| if .result == "SKIP" then $program
  else .stdout // "" | scan("\\[ +SKIPPED +\\] (\\S+)\n") | $program + ":" + .[0]
  end
