# Every analysis of Finzi et al. (2022). It needs NSD (set NSD_ROOT), and networks trained with
# `neurotopo train` into runs/ beside this file. For the authors' checkpoints instead, give each
# network `weights:` its .torch file and `positions:` its folder of positions.
#
#     neurotopo run finzi2022.yaml --dry-run
title: Streams in topographic networks, after Finzi et al. (2022)

data:
  kind: nsd
  subjects: [1, 2, 3, 4, 5, 6, 7, 8]
  hemi: rh
  roi: [ventral, lateral, parietal]
  # The paper trimmed these regions by hand. With its file, add `atlas: rh.ministreams.mgz`.
  min_repeats: 3

networks:
  simclr-0: &tdann
    model: tdann
    weights: runs/simclr-0
    objective: simclr
    alpha: 0
    layer: layer4.1
    # Encoding picks the best of these. The paper tried all eight blocks, at 30 GB a subject.
    layers: [layer3.1, layer4.0, layer4.1]
  simclr-0.1: {<<: *tdann, weights: runs/simclr-0.1, alpha: 0.1}
  simclr-0.25: {<<: *tdann, weights: runs/simclr-0.25, alpha: 0.25}
  simclr-0.5: {<<: *tdann, weights: runs/simclr-0.5, alpha: 0.5}
  simclr-1.25: {<<: *tdann, weights: runs/simclr-1.25, alpha: 1.25}
  simclr-2.5: {<<: *tdann, weights: runs/simclr-2.5, alpha: 2.5}
  simclr-25: {<<: *tdann, weights: runs/simclr-25, alpha: 25}
  supervised-0: &supervised {<<: *tdann, weights: runs/supervised-0, objective: supervised}
  supervised-0.1: {<<: *supervised, weights: runs/supervised-0.1, alpha: 0.1}
  supervised-0.25: {<<: *supervised, weights: runs/supervised-0.25, alpha: 0.25}
  supervised-0.5: {<<: *supervised, weights: runs/supervised-0.5, alpha: 0.5}
  supervised-1.25: {<<: *supervised, weights: runs/supervised-1.25, alpha: 1.25}
  supervised-2.5: {<<: *supervised, weights: runs/supervised-2.5, alpha: 2.5}
  supervised-25: {<<: *supervised, weights: runs/supervised-25, alpha: 25}

  objects: {model: resnet50}
  actions: {model: slowfast_r50}
  # The competition draws about 6,400 of this layer's 1.28 million units.
  detection: {model: fasterrcnn_resnet50_fpn, max_units: 50000}
  objects-untrained: {model: resnet50, weights: untrained, max_units: 50000}
  actions-untrained: {model: slowfast_r50, weights: untrained, max_units: 50000}
  detection-untrained: {model: fasterrcnn_resnet50_fpn, weights: untrained, max_units: 50000}

analyses:
  brain_to_brain:  # 56 ordered pairs, by both algorithms
    null_replicates: 99
  model_to_brain:  # 2 objectives × 7 α × 8 subjects
    null_replicates: 99
    networks: [simclr-0, simclr-0.1, simclr-0.25, simclr-0.5, simclr-1.25, simclr-2.5, simclr-25,
               supervised-0, supervised-0.1, supervised-0.25, supervised-0.5, supervised-1.25,
               supervised-2.5, supervised-25]
  competition:
    hypothesis: {ventral: objects, lateral: actions, parietal: detection}
    pools:
      trained: {objects: objects, actions: actions, detection: detection}
      partly trained: {objects: objects, actions: actions-untrained, detection: detection-untrained}
      untrained: {objects: objects-untrained, actions: actions-untrained, detection: detection-untrained}
  encoding:
    networks: [objects, actions, simclr-0, simclr-0.1, simclr-0.25, simclr-0.5, simclr-1.25,
               simclr-2.5, simclr-25, supervised-0, supervised-0.1, supervised-0.25, supervised-0.5,
               supervised-1.25, supervised-2.5, supervised-25]

# cluster:
#   kind: slurm
#   jobs: 16
#   options: {cores: 4, memory: 32GB, walltime: "04:00:00", queue: normal}
