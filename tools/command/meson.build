command_kernels = files('script_kernels.c')
command_sources = files('command.c', 'job.c', 'json.c', 'module.c', 'plan.c', 'script.c', 'session.c', 'vendor.c')
command_main_sources = files('host_api.c', 'info.c', 'main.c', 'settings_page.c')
command_args = ['-DANVIL_TOOL_VERSION="@0@"'.format(meson.project_version())]
sanitized = get_option('b_sanitize') != 'none'
subdir('bench')
subdir('debug')
subdir('run')
subdir('selftest')
subdir('soak')

# The three code objects for AMD take as long to build as all the rest, and a sanitizer does not look into them.
command_args += sanitized ? ['-DANVIL_WITHOUT_AMD_CODE'] : []
command_sources += command_kernels + soak_kernels
command_ptx = []
foreach target, compiler : kernel_compilers
  if target == 'ptx'
    command_ptx += compiler.process(command_kernels + soak_kernels)
  elif not sanitized
    command_sources += compiler.process(command_kernels + soak_kernels)
  endif
endforeach

# All that gin-anvil and gin-anvil-nccl share. Each adds its host and its code for NVIDIA GPUs.
command_library = static_library('command', command_sources, include_directories: includes, c_args: command_args)
command_main = static_library('command-main', command_main_sources, command_ptx,
  include_directories: includes)

# The shipped library comes before the internals, which have the public API too.
command_dep = declare_dependency(link_whole: [command_main, command_library], link_with: [plugin, internals, cpu_archive],
  dependencies: system_deps)
