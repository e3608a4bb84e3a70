# No core should idle while one long test ends: those start early, and the ones that need the machine alone come last.
early = 1
alone = {'is_parallel': false, 'priority': -1}

# By what a test needs to run; CONTRIBUTING.md says where a new one goes.
subdir('support')
subdir('unit/bootstrap')
subdir('unit/device')
subdir('integration/host')
subdir('unit/platform')
subdir('unit/settings')
subdir('unit/wait')
subdir('fuzz')
subdir('models')
subdir('integration/property')
subdir('integration/net')
subdir('amd')
subdir('cuda')
subdir('nvidia')
subdir('unit/proxy')
subdir('integration/tool')
subdir('integration/run')
subdir('integration/status')
subdir('integration/debug_modes')
subdir('integration/endurance')
subdir('integration/lives')
subdir('packaging/interface')
subdir('packaging/manual')
subdir('integration/moe')

test('conformance', find_program('check-conformance.sh'))
subdir('integration/coll')
subdir('gpu')
