if get_option('b_sanitize') == 'none'
  llvm_nm = find_program('llvm-nm-19', 'llvm-nm-22', 'llvm-nm', required: false)
  pdwtags = find_program('pdwtags', required: false)
  if clang.found() and llvm_nm.found() and pdwtags.found()
    describe = [find_program('describe').full_path(), llvm_nm.full_path(), plugin, cpu_archive, amdgcn_bitcode,
      nvptx_bitcode]
    test('interface', find_program('check'), args: describe, timeout: 300)
    run_target('record-interface', command: [find_program('record'), describe])
  else
    test('interface', skip, args: 'it needs clang-19, llvm-19 and pahole')
  endif
endif

# This folder of the build comes first in the include path, so the frozen headers hide today's.
frozen = custom_target(input: 'frozen.tar.xz', output: ['frozen.c', 'frozen.h'],
  command: [find_program('tar'), '--extract', '--touch', '--no-same-owner', '--file=@INPUT@', '--directory=@OUTDIR@'])
foreach name, device_library : {'old': frozen[0], 'relinked': []}
  test('interface-' + name, executable('test-' + name, 'test_frozen.c', frozen[1], device_library,
    link_with: name == 'old' ? [plugin] : [plugin, cpu_archive], dependencies: test_support_dep), timeout: 600)
endforeach
