command_sources += files('site.c', 'soak.c')
command_args += sanitized ? ['-DANVIL_SANITIZED'] : []

# A module of its own, which no other command has the driver compile.
command_sources += files('soak_kernels.c')
foreach target, compiler : kernel_compilers
  if target == 'ptx'
    command_ptx += compiler.process(files('soak_kernels.c'))
  elif not sanitized
    command_sources += compiler.process(files('soak_kernels.c'))
  endif
endforeach
