# No core should idle while one long test ends: those start early, and the ones that need the machine alone come last.
early = 1
alone = {'is_parallel': false, 'priority': -1}

# A folder per subject.
subdir('support')
subdir('bootstrap')
subdir('device')
subdir('host')
subdir('settings')
subdir('fuzz')
subdir('models')
subdir('property')
subdir('net')
subdir('amd')
subdir('proxy')
subdir('tool')
subdir('run')
subdir('status')
subdir('modes')
subdir('endurance')
subdir('interface')
subdir('manual')
subdir('moe')

test('conformance', find_program('check-conformance.sh'))
subdir('coll')
subdir('gpu')
