# Where each dataset and set of weights lives. To point neurotopo at your own copies, write a file
# with lines such as "nsd: /data/nsd" and set NEUROTOPO_CATALOG to its path (see docs/data.md).

nsd:
  title: Natural Scenes Dataset
  address: s3://natural-scenes-dataset
  terms: >-
    Complete the NSD Data Access Agreement, linked from https://naturalscenesdataset.org, before
    you download or process any of it. It may not be redistributed.
  citation: >-
    Allen et al. (2022). A massive 7T fMRI dataset to bridge cognitive neuroscience and artificial
    intelligence. Nature Neuroscience 25, 116-126.
  layout:
    design: nsddata/experiments/nsd/nsd_expdesign.mat
    stimuli: nsddata_stimuli/stimuli/nsd/nsd_stimuli.hdf5
    betas: nsddata_betas/ppdata/subj{subject:02}/{space}/{version}
    surface_labels: nsddata/freesurfer/{brain}/label
    volume_labels: nsddata/ppdata/subj{subject:02}/func1pt8mm/roi
    native_vertices: nsddata/ppdata/subj{subject:02}/transforms/{hemi}.white-to-fsaverage.mgz
    versions: {b1: betas_assumehrf, b2: betas_fithrf, b3: betas_fithrf_GLMdenoise_RR}
    planned_sessions: 40
    withheld_sessions: 3  # each subject's last, until August 2023
    # For subjects 1 to 8. The ncsnr is the median of b3 within nsdgeneral on fsaverage.
    sessions: [40, 40, 32, 30, 40, 32, 40, 30]
    images: [10000, 10000, 9411, 9209, 10000, 9411, 10000, 9209]
    images_seen_thrice: [10000, 10000, 6234, 5445, 10000, 6234, 10000, 5445]
    median_ncsnr: [0.490, 0.510, 0.431, 0.392, 0.542, 0.439, 0.371, 0.323]
    # Region names by code, counting from 1, for label files without a .ctab file.
    atlases:
      streams: &streams [early, midventral, midlateral, midparietal, ventral, lateral, parietal]
      ministreams: *streams  # Finzi et al.'s trimmed streams; not part of NSD
      nsdgeneral: [nsdgeneral]
      Kastner2015: [V1v, V1d, V2v, V2d, V3v, V3d, hV4, VO1, VO2, PHC1, PHC2, TO2, TO1, LO2, LO1,
                    V3B, V3A, IPS0, IPS1, IPS2, IPS3, IPS4, IPS5, SPL1, FEF]
      prf-visualrois: [V1v, V1d, V2v, V2d, V3v, V3d, hV4]
      prf-eccrois: [ecc0pt5, ecc1, ecc2, ecc4, ecc4+]
      floc-faces: [OFA, FFA-1, FFA-2, mTL-faces, aTL-faces]
      floc-bodies: [EBA, FBA-1, FBA-2, mTL-bodies]
      floc-places: [OPA, PPA, RSC]
      floc-words: [OWFA, VWFA-1, VWFA-2, mfs-words, mTL-words]

algonauts:
  title: Algonauts Project 2023 Challenge data
  address: http://algonauts.csail.mit.edu
  terms: >-
    Request it from the challenge's organisers. It derives from NSD, whose Data Access Agreement
    applies. It may not be redistributed.
  citation: >-
    Gifford et al. (2023). The Algonauts Project 2023 Challenge: how the human brain makes sense of
    natural scenes. arXiv:2301.03198.
  layout:
    responses: subj{subject:02}/{split}_split/{split}_fmri/{hemi}_{split}_fmri.npy
    images: subj{subject:02}/{split}_split/{split}_images
    ceiling: subj{subject:02}/test_split/noise_ceiling/{hemi}_noise_ceiling.npy
    mask: subj{subject:02}/roi_masks/{hemi}.{atlas}_fsaverage_space.npy
    atlases: [streams, prf-visualrois, floc-bodies, floc-faces, floc-places, floc-words]

vim1:
  title: vim-1, from Kay, Naselaris, Prenger and Gallant
  address: https://crcns.org/data-sets/vc/vim-1
  terms: >-
    Download it with a CRCNS account, under CRCNS's terms, which forbid redistribution. Neuromatch
    Academy's extract of subject 1 is at https://osf.io/ymnjv/download.
  citation: >-
    Kay, Naselaris, Prenger and Gallant (2008). Identifying natural images from human brain
    activity. Nature 452, 352-355.
  layout:
    responses: EstimatedResponses.mat
    stimuli: Stimuli.mat
    full_resolution: {train: Stimuli_Trn_FullRes_*.mat, validation: Stimuli_Val_FullRes.mat}
    extract: kay_images.npz
    regions: [V1, V2, V3, V3A, V3B, V4, LatOcc]
    repeats: {train: 2, validation: 13}

v1_bars:
  title: One fMRI run of V1 under a moving bar, as the braincoder package distributes it
  address: https://raw.githubusercontent.com/Gilles86/braincoder/ed48b10ab8cfbba317dafc4e513e5bf23a84c802/braincoder/data/szinte2024
  terms: Published with braincoder (MIT).
  citation: Szinte et al. (2024), from the data in Gilles86/braincoder.
  layout:
    t_r: 1.317
    files:
      responses:
        name: mask-v1_bold.tsv.gz
        checksum: sha256:c9cd7df157c1239e1eb8ba274cb1083ca28eb59ce03baa236c5067565a7a658e
      fields:
        name: gauss_parameters.tsv
        checksum: sha256:94f099fb3674669929cf68eee5cd1bae82b536d858f263e140feb52834c66fe8
      pictures:
        name: dm_gazecenter.npz
        checksum: sha256:39607e4c0b2e44ddf526a695ce6f866395ba6932db4e3a10a673c1c3e09fdab5
      grid:
        name: grid_coordinates.tsv
        checksum: sha256:87fcac24859d8e7efc73847a091d04431016b7f67405c7ab6b0d0f477f4725fc

cornet_s:
  title: CORnet-S, trained on ImageNet
  address: https://s3.amazonaws.com/cornet-models/cornet_s-1d3f7974.pth
  checksum: sha256:1d3f7974
  terms: Published with the authors' code, which is under GPL-3.0.
  citation: >-
    Kubilius et al. (2019). Brain-like object recognition with high-performing shallow recurrent
    ANNs. NeurIPS.
  layout: {key: state_dict, prefix: module.}

resnet50:
  title: ResNet-50, trained on ImageNet (torchvision's IMAGENET1K_V1)
  address: https://download.pytorch.org/models/resnet50-0676ba61.pth
  checksum: sha256:0676ba61
  terms: Published with torchvision (BSD-3-Clause); ImageNet's own terms may also apply.
  citation: He et al. (2016). Deep residual learning for image recognition. CVPR.

slowfast_r50:
  title: SlowFast 8x8 R50, trained on Kinetics-400
  address: https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/SLOWFAST_8x8_R50.pyth
  terms: Published with PyTorchVideo (Apache-2.0).
  citation: Feichtenhofer et al. (2019). SlowFast networks for video recognition. ICCV.
  layout: {key: model_state}

fasterrcnn_resnet50_fpn:
  title: Faster R-CNN with a ResNet-50 FPN backbone, trained on COCO
  address: https://download.pytorch.org/models/fasterrcnn_resnet50_fpn_coco-258fb6c6.pth
  checksum: sha256:258fb6c6
  terms: Published with torchvision (BSD-3-Clause); COCO's own terms may also apply.
  citation: >-
    Ren et al. (2015). Faster R-CNN: towards real-time object detection with region proposal
    networks. NeurIPS.

tdann:
  title: Topographic DCNNs as released by their authors (download by hand)
  address: https://osf.io/64qv3/
  terms: See the OSF project.
  citation: >-
    Finzi, Margalit, Kay, Yamins and Grill-Spector (2022). Topographic DCNNs trained on a single
    self-supervised task capture the functional organization of cortex into visual processing
    streams. SVRHM.
  layout:
    checkpoints: tdann_data/tdann/checkpoints
    more_checkpoints: [tdann_data/tdann/vissl_checkpoints, tdann/vissl_checkpoints]
    checkpoint_file: model_final_checkpoint_phase199.torch
    positions: tdann_data/tdann/positions
