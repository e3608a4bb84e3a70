# A folder per subject.
subdir('support')
