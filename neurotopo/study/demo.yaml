title: Simulated brains and model sheets

data: {kind: simulated, subjects: [1, 2, 3], n_images: 250}

networks:
  topographic: {simulated: {topographic: true, n_units: 1600}}
  scrambled: {simulated: {topographic: false, n_units: 1600}}
  unrelated: {simulated: {related: false, n_units: 1600}}

prior: {max_iter: 4, sheet_radius: 0.5}

analyses:
  brain_to_brain: {null_replicates: 0}
  model_to_brain: {networks: [topographic, scrambled], null_replicates: 19}
  competition:
    n_units: 1300
    null_replicates: 39
    pools:
      related or not: {related: topographic, unrelated: unrelated}
  encoding: {networks: [topographic, unrelated], n_components: 50}
