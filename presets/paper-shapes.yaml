# Figures 1 to 6: the shapes of Mpish and of its range control, for `plot`.
# The paper states what each figure varies. The values are ours.
# With p=0 the range control is at its peak, so alpha1 = 1 + c. Likewise alpha2 = 1 + c2 with p1=0:p2=0.
figures:
  - name: figure-1-alpha1
    title: α₁ shapes the right side
    act:
      - {label: α₁ = 0.1, name: "mpish:p=0:c=-0.9"}
      - {label: α₁ = 0.25, name: "mpish:p=0:c=-0.75"}
      - {label: α₁ = 0.5, name: "mpish:p=0:c=-0.5"}
      - {label: α₁ = 1, name: "mpish:p=0"}
  - name: figure-2-alpha2
    title: α₂ shapes the left side (β = 0)
    act:
      - {label: α₂ = 1, name: "mpish:beta=0:p1=0:p2=0:c2=0"}
      - {label: α₂ = 1.25, name: "mpish:beta=0:p1=0:p2=0:c2=0.25"}
      - {label: α₂ = 1.5, name: "mpish:beta=0:p1=0:p2=0:c2=0.5"}
      - {label: α₂ = 2, name: "mpish:beta=0:p1=0:p2=0"}
  - name: figure-3-beta
    title: β lets negative inputs through
    act: mpish:beta=0, mpish:beta=0.1, mpish:beta=0.2, mpish:beta=0.3, mpish:beta=0.5
  - name: figure-4-swish
    title: Mpish beside Swish
    act:
      - swish
      - mpish
      - {label: "mpish, α₁ = 0.7, β = 0", name: "mpish:beta=0:p=0:c=-0.3"}
      - {label: "mpish, α₁ = 1, β = 0.1", name: "mpish:beta=0.1:p=0"}
  - name: figure-5-mish
    title: Mpish beside Mish
    act:
      - mish
      - mpish
      - {label: "mpish, α₁ = α₂ = 1, β = 0", name: "mpish:beta=0:p=0:p1=0:p2=0:c2=0"}
      - {label: "mpish, α₁ = 1, α₂ = 2, β = 0.1", name: "mpish:beta=0.1:p=0:p1=0:p2=0"}
  - name: figure-6-range-control
    title: "The range control: width a, peak b, floor c"
    range_control: [[4, 0, 0], [1, 0, 0], [16, 0, 0], [4, -1, 0], [4, 0, -1], [4, 0, 1]]
