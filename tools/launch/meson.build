launcher = static_library('launcher', 'launch.c', include_directories: includes, dependencies: system_deps)

# Programs for real NCCL. nvcc is slow, so only `ninja gpu-programs` builds them. Add one for each release with:
#
#   foreach release : nccl_releases
#     gpu_programs += custom_target(input: 'name.cu', output: 'name-' + release['version'], kwargs: release['program'])
#   endforeach
#
# For more flags, give `command: [release['command'], FLAGS]` and a `depfile` instead of `kwargs`.
nccl_releases = []
gpu_programs = []
gin_builds = {'plain': [], 'header': ['-include', 'anvil/nccl_gin.h']}
# For GPU programs that also call the library's host API.
link_plugin = ['-L' + meson.project_build_root() / 'plugin', '-lgin-anvil', '-Xlinker',
  '-rpath=' + meson.project_build_root() / 'plugin']
# For the helpers that the tools share with it. nvcc puts files before -l options, so as a file the archive would stand in
# for the library.
link_internals = ['-L' + meson.project_build_root() / 'plugin', '-lanvil-internals']

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
if nvcc.found() and get_option('b_sanitize') == 'none'
  nvcc_flags = [nvcc, '-O1', '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include',
    '-Xcompiler', '-Wall', '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@']
  nvcc_target = ['-std=c++17', '-gencode=arch=compute_@0@,code=sm_@0@'.format(get_option('sm')),
    '-Xfatbin', '-compress-all']
  foreach prefix : get_option('nccl')
    parts = []
    foreach part : ['MAJOR', 'MINOR', 'PATCH']
      parts += run_command('sed', '-n', 's/^#define NCCL_@0@ //p'.format(part), prefix / 'include/nccl.h',
        check: true).stdout().strip()
    endforeach
    version = '.'.join(parts)
    job = custom_target(input: 'nccl.c', output: 'job-@0@.o'.format(version), depfile: 'job-@0@.d'.format(version),
      command: [nvcc_flags, '-I' + prefix / 'include', '-D_GNU_SOURCE', '-c'])
    compile = [nvcc_flags, '-I' + prefix / 'include', nvcc_target]
    # nvlink, which has nothing to do here, cannot read Meson's thin archives.
    libraries = ['--no-device-link', job, launcher, '-L' + prefix / 'lib', '-lnccl', '-lcuda',
      '-Xlinker', '--as-needed,--allow-shlib-undefined,--enable-new-dtags,-rpath=' + prefix / 'lib']
    command = [compile, libraries]
    nccl_releases += {'version': version, 'prefix': prefix, 'compile': compile, 'libraries': libraries,
      'command': command, 'program': {'command': command, 'depfile': '@PLAINNAME@-@0@.d'.format(version)}}
  endforeach
endif
