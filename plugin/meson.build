plugin_sources = []
subdir('util')
subdir('platform')
subdir('bootstrap')
subdir('transport')
subdir('engine')
subdir('diag')
subdir('core')
subdir('coll')
subdir('export')

# abidiff reads the types, whatever level of debug information CFLAGS asks for.
type_information = get_option('debug') and get_option('b_sanitize') == 'none' ? ['-g2'] : []

# The tool and the unit tests link this; the shipped library hides all of it but the tables and the public API.
internals = static_library('anvil-internals', plugin_sources,
  c_args: ['-DANVIL_VERSION="@0@"'.format(meson.project_version()), type_information],
  include_directories: includes, dependencies: system_deps, gnu_symbol_visibility: 'hidden', pic: true)
internals_dep = declare_dependency(link_with: internals, include_directories: includes, dependencies: system_deps)

# nodelete: after a failed init, NCCL closes the library without calling finalize.
exports = meson.current_source_dir() / 'export' / 'exports.map'
# The file's own name has no `libnccl` in it, as DeepEP would take that for a second NCCL.
plugin = shared_library('gin-anvil', soversion: 0, link_whole: internals, dependencies: system_deps,
  link_args: ['-Wl,--version-script=' + exports, '-Wl,-z,nodelete'], link_depends: exports,
  # clang leaves a sanitizer's runtime to the program.
  override_options: get_option('b_sanitize') == 'none' ? [] : ['b_lundef=false'], install: true,
  install_dir: lib_folder)
plugin_dep = declare_dependency(link_with: plugin, include_directories: includes)

# The names that NCCL and RCCL look for. Programs link by the first.
plugin_links = []
foreach name : ['libnccl-gin-anvil.so', 'libnccl-rma-anvil.so', 'librccl-gin-anvil.so', 'librccl-rma-anvil.so']
  plugin_links += custom_target(output: name, depends: plugin, build_by_default: true,
    command: [find_program('ln'), '-sf', 'libgin-anvil.so.0', '@OUTPUT@'])
  # A wheel holds no links.
  if not wheel
    install_symlink(name, pointing_to: 'libgin-anvil.so.0', install_dir: lib_folder)
  endif
endforeach
