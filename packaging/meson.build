# How other projects find this one, and what is installed besides the targets.

# <anvil/device.h> includes from the others, so users add -I for their parent.
foreach folder : ['include/anvil', 'abi']
  install_subdir('..' / folder, install_dir: include_folder)
endforeach
foreach folder : ['arch', 'common', 'kernel']
  install_subdir('../devicelib' / folder, install_dir: include_folder / 'devicelib')
endforeach

# The same tree in the build folder, for `gin-anvil run --jit`.
built_headers = meson.project_build_root() / 'include/gin-anvil'
run_command('mkdir', '-p', built_headers, check: true)
foreach folder : ['include/anvil', 'abi', 'devicelib']
  run_command('ln', '-sf', meson.project_source_root() / folder, built_headers, check: true)
endforeach

if wheel
  subdir('python')
  subdir_done()
endif

bitcode = clang.found() ? {'amdgcn': amdgcn_bitcode, 'nvptx': nvptx_bitcode} : {}
built_variables = {}
installed_variables = {}
foreach target, file : bitcode
  built_variables += {target + '_bitcode': file.full_path()}
  installed_variables += {target + '_bitcode': '${libdir}/gin-anvil-@0@.bc'.format(target)}
endforeach

# The archive adds nothing to a program that has no CPU kernel.
meson.override_dependency('gin-anvil',
  declare_dependency(dependencies: [plugin_dep, cpu_archive_dep], variables: built_variables))

import('pkgconfig').generate(name: 'gin-anvil', description: 'GPU-initiated networking for NCCL and RCCL',
  subdirs: 'gin-anvil', libraries: ['-L${libdir}', '-lnccl-gin-anvil', '-lgin-anvil-cpu', '-pthread'],
  variables: installed_variables + {'plugin': '${libdir}/libnccl-gin-anvil.so'})

cmake_folder = get_option('libdir') / 'cmake/gin-anvil'
cmake_to_prefix = '${CMAKE_CURRENT_LIST_DIR}'
foreach part : cmake_folder.split('/')
  cmake_to_prefix += '/..'
endforeach
cmake_prefix = cmake_folder.startswith('/') ? get_option('prefix') : cmake_to_prefix
foreach name : ['gin-anvil-config.cmake', 'gin-anvil-config-version.cmake']
  configure_file(input: name + '.in', output: name, format: 'cmake@', install_dir: cmake_folder, configuration: {
    'PREFIX': cmake_prefix, 'LIBDIR': get_option('libdir'), 'INCLUDEDIR': include_folder,
    'BITCODE': ' '.join(bitcode.keys()), 'VERSION': meson.project_version()})
endforeach

doc_folder = get_option('datadir') / 'doc/gin-anvil'
install_data('../README.md', install_dir: doc_folder)
install_subdir('../docs', install_dir: doc_folder)

# For a test that installs the build.
installed_targets = [plugin, plugin_links, cpu_archive, tool, one_gpu_shim]
foreach target, file : bitcode
  installed_targets += file
endforeach

help2man = find_program('help2man', required: get_option('man').require(meson.can_run_host_binaries(),
  error_message: 'the page is made by running gin-anvil'))
if help2man.found()
  installed_targets += custom_target(input: 'gin-anvil.h2m', output: 'gin-anvil.1',
    command: [find_program('manual-page'), help2man, tool, '@INPUT@', '@OUTPUT@'],
    install: true, install_dir: get_option('mandir') / 'man1')
endif
summary('Manual page', help2man.found(), bool_yn: true)
