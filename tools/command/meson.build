command_kernels = files('bench_kernels.c', 'script_kernels.c')
command_ptx = []
command_sources = files('bench.c', 'command.c', 'job.c', 'json.c', 'measure.c', 'results.c', 'script.c', 'selftest.c',
  'session.c', 'test_calls.c', 'test_limits.c', 'vendor.c') + command_kernels
command_args = ['-DANVIL_TOOL_VERSION="@0@"'.format(meson.project_version())]

# The three code objects for AMD take as long to build as all the rest, and a sanitizer does not look into them.
sanitized = get_option('b_sanitize') != 'none'
command_args += sanitized ? ['-DANVIL_WITHOUT_AMD_CODE'] : []
foreach target, compiler : kernel_compilers
  if target == 'ptx'
    command_ptx += compiler.process(command_kernels)
  elif not sanitized
    command_sources += compiler.process(command_kernels)
  endif
endforeach

command_main_sources = files('host_api.c', 'info.c', 'main.c', 'settings_page.c')
subdir('debug')
subdir('run')
subdir('soak')

# All that gin-anvil and gin-anvil-nccl share. Each adds its host and its code for NVIDIA GPUs.
command_library = static_library('command', command_sources, include_directories: includes, c_args: command_args)
command_main = static_library('command-main', command_main_sources, command_ptx,
  include_directories: includes)

# The shipped library comes before the internals, which have the public API too.
command_dep = declare_dependency(link_whole: [command_main, command_library], link_with: [plugin, internals, cpu_archive],
  dependencies: system_deps)
