# For rattler-build. `scripts/package conda` runs it.
package:
  name: pindown
  version: 0.3.0

source:
  path: ../..

build:
  script:
    - cmake -S . -B build -G Ninja $CMAKE_ARGS -DBUILD_TESTING=OFF -DPINDOWN_VERBS=ON -DPINDOWN_URING=ON
    - cmake --build build --parallel $CPU_COUNT
    - for component in library dev tools; do cmake --install build --component $component; done

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.20
    - ninja
    - pkg-config
    - python
  host:
    - rdma-core
    - liburing
    - libboost-headers
    - libcapstone
    - cli11
    - nlohmann_json
    - ucx
    - if: libfabric_plugin == "built"
      then: libfabric-devel
  # A plugin is loaded only into a job that already has its stack, in whatever version.
  ignore_run_exports:
    from_package: [ucx, libfabric-devel]
  run_exports:
    - ${{ pin_subpackage('pindown', upper_bound=None) }}

tests:
  - script:
      - pindown --version
      - pindown run -- true
  - package_contents:
      include: [pindown/pindown.h]
      files: [lib/libpindown.so, lib/pindown/libuct_pindown.so]

about:
  summary: A registration cache for RDMA and MPI whose hits are never stale
  license: BSD-3-Clause
  license_file: LICENSE
