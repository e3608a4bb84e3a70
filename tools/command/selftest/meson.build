command_sources += files('selftest.c', 'test_bad_input.c', 'test_calls.c', 'test_order.c')
