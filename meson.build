project('gin-anvil', 'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', language: 'c')

includes = include_directories('.', 'include')
system_deps = [dependency('threads'), dependency('dl')]

# <anvil/device.h> includes from the other two, so users add -I for their parent.
foreach folder : ['include/anvil', 'abi', 'devicelib']
  install_subdir(folder, install_dir: get_option('includedir') / 'gin-anvil',
    exclude_files: ['meson.build', 'embed', 'library.c', 'arch/cpu_launch.c'])
endforeach

subdir('devicelib')
subdir('plugin')
subdir('tools/net-bench')
subdir('tools/nccl-job')
subdir('tools')
subdir('tools/coll-bench')
subdir('examples/cpu')
subdir('tools/gin-bench')
subdir('examples/nccl')
subdir('examples/collectives')
subdir('examples/broken')
subdir('examples/moe')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('tests')
endif

if gpu_programs.length() > 0
  alias_target('gpu-programs', gpu_programs)
endif
