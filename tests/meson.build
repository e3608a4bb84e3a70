# A folder per subject.
subdir('support')
subdir('bootstrap')
subdir('device')
subdir('settings')
subdir('fuzz')
subdir('models')
subdir('net')
subdir('amd')
