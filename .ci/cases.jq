# From one program's record in Meson's testlog.json: its passed, failed and skipped cases, and its name.
def cases($mark): [.stdout // "" | scan("\\[ +" + $mark + " +\\] (\\S+)\n")] | length;

cases("RUN") as $run | cases("OK") as $ok | cases("SKIPPED") as $skipped
| if .result == "SKIP" then [0, 0, ([$run, 1] | max)]
  elif .result != "OK" then [$ok, ([$run - $ok - $skipped, 1] | max), $skipped]
  elif $run == 0 then [1, 0, 0]
  else [$ok, $run - $ok - $skipped, $skipped]
  end + [.name]
| @tsv
