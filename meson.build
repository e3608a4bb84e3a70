project('gin-anvil', 'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized', 'pkgconfig.relocatable=true'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', language: 'c')

includes = include_directories('.', 'include')
system_deps = [dependency('threads'), dependency('dl')]

header_version = []
foreach part : ['MAJOR', 'MINOR', 'PATCH']
  header_version += cc.get_define('ANVIL_VERSION_' + part, prefix: '#include "include/anvil/anvil.h"',
    include_directories: includes)
endforeach
assert('.'.join(header_version) == meson.project_version(), 'include/anvil/anvil.h has another version than meson.build')

# In a wheel, the Python package is the prefix.
wheel = get_option('wheel')
if wheel
  python = import('python').find_installation(pure: false)
  package_folder = python.get_install_dir() / 'gin_anvil'
endif
bin_folder = wheel ? package_folder / 'bin' : get_option('bindir')
lib_folder = wheel ? package_folder / 'lib' : get_option('libdir')
include_folder = (wheel ? package_folder / 'include' : get_option('includedir')) / 'gin-anvil'

subdir('devicelib')
subdir('plugin')
subdir('tools/launch')
subdir('tools')
subdir('packaging')

# A project that has this one as a subproject wants neither. The tests run the examples.
cmocka = dependency('cmocka', required: get_option('tests').disable_auto_if(meson.is_subproject()))
if cmocka.found() or get_option('examples').disable_auto_if(meson.is_subproject()).allowed()
  subdir('tools/bench')
  subdir('examples/cpu')
  subdir('examples/nccl')
  subdir('examples/collectives')
  subdir('examples/broken')
  subdir('examples/moe')
endif
if cmocka.found()
  subdir('tests')
endif

if gpu_programs.length() > 0
  alias_target('gpu-programs', gpu_programs)
endif
