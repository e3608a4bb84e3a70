plugin_sources = []
subdir('util')
subdir('bootstrap')

# The tool and the unit tests link this; the shipped library hides all of it but the tables and the public API.
internals = static_library('anvil-internals', plugin_sources,
  include_directories: includes, dependencies: system_deps, gnu_symbol_visibility: 'hidden', pic: true)
internals_dep = declare_dependency(link_with: internals, include_directories: includes, dependencies: system_deps)
