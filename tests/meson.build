# A folder per subject.
subdir('support')
subdir('bootstrap')
subdir('settings')
subdir('fuzz')
subdir('net')
