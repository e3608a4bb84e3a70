# A folder per subject.
subdir('support')
subdir('bootstrap')
subdir('device')
subdir('host')
subdir('property')
subdir('settings')
subdir('fuzz')
subdir('models')
subdir('net')
subdir('amd')
subdir('proxy')

test('conformance', find_program('check-conformance.sh'))
