name: markovmesh
display_name: markovmesh
categories: [Segmentation, Annotation]
contributions:
  commands:
    - id: markovmesh.panel
      title: Segment and paint
      python_name: markovmesh._napari.widget:Panel
  widgets:
    - command: markovmesh.panel
      display_name: Segment and paint
