# Another project, which has gin-anvil in subprojects/ unless that is installed.
project('consumer', 'c')

anvil = dependency('gin-anvil', allow_fallback: true)
executable('ring', 'ring.c', dependencies: anvil)
