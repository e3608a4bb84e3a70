import gin_anvil

gin_anvil.enable(jit=True)
