foreach name, library : {'address': internals, 'layouts': internals, 'tcp': weft_dep}
  program = executable(
    'golden-' + name,
    name + '.c',
    c_args: openssl.found() ? ['-DHAVE_TLS'] : [],
    dependencies: [support, library, openssl],
  )
  test('golden-' + name, program, suite: 'golden', timeout: 120)
endforeach

if have_efa
  # The filter leaves out the impostors' own tests.
  program = executable('golden-efa', 'efa.c', dependencies: impostors)
  test('golden-efa', program, args: 'golden_*', suite: 'golden', timeout: 120)
endif
