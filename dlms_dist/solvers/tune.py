from types import SimpleNamespace

T = SimpleNamespace(
    amin=0.32, alpha=0.62, floor=0.01, mw=1.5, cw=1.0, pen=3, fine=0.2, cmp=2, bal=1.5, cells=400,
    starts=(1, 2, 1, 3), kap0=0.5, pm=4, pc=3, sweeps=30, ns=4, nm=6, outer=2, ns2=2, nm2=2, s2=0.3,
    s3=0.3, wl=0.7, eps0=0.01, L=8, sel2=1200, margin=0.02, exact=4000, k3=0, nn=10, near=2, ec=0.25, big=23, slip=0.03, nf=0.6, nl=5, qs=0.3, qp=2, qm=0.3, ql=1, qi=0.6, qf=0.3, lift=3, conc=6, ext=5, core=16000, sel=2500,
)  # fmt: skip
