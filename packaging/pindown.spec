# Build it from the source archive: rpmbuild -tb pindown-VERSION.tar.gz
Name:           pindown
Version:        0.3.0
Release:        1%{?dist}
Summary:        A registration cache for RDMA and MPI whose hits are never stale
License:        BSD-3-Clause
Source0:        %{name}-%{version}.tar.gz

# RHEL 8 and SLES 15 have no liburing that is new enough. To choose, pass `--with uring` or `--without uring`.
%if 0%{?rhel} == 8 || 0%{?sle_version}
%bcond_with uring
%else
%bcond_without uring
%endif

BuildRequires:  cmake >= 3.20, make, pkgconfig, python3
BuildRequires:  cli11-devel >= 2.1
BuildRequires:  pkgconfig(libibverbs) >= 1.13, pkgconfig(ucx), pkgconfig(libfabric) >= 1.14
%if %{with uring}
BuildRequires:  pkgconfig(liburing) >= 2.2
%endif
%if 0%{?suse_version}
BuildRequires:  libboost_headers-devel, libcapstone-devel, nlohmann_json-devel
%else
BuildRequires:  boost-devel, capstone-devel, json-devel, pmix-devel
%endif
%if 0%{?rhel} == 8
BuildRequires:  gcc-toolset-12-gcc-c++
%global choose_compiler . /opt/rh/gcc-toolset-12/enable
%else
%if 0%{?sle_version}
BuildRequires:  gcc12-c++
%global choose_compiler export CC=gcc-12 CXX=g++-12
%else
BuildRequires:  gcc-c++ >= 11, libstdc++-static
%endif
%endif
Requires:       libpindown%{?_isa} = %{version}-%{release}

# The plugins are private, and each is loaded only into a job that already has its stack.
%global __provides_exclude_from ^%{_libdir}/pindown/
%global __requires_exclude ^lib(pindown-|uc[mpst][.])

%description
pindown learns from the kernel when registered memory changes. This package has
the pindown command, and the plugins that protect unmodified MPI stacks.

%package -n libpindown
Summary:        The shared library of pindown

%description -n libpindown
A registration cache for C and C++, over verbs, io_uring or a custom backend.

%package -n libpindown-devel
Summary:        Headers, manual pages and examples for pindown
Requires:       libpindown%{?_isa} = %{version}-%{release}
Requires:       pkgconfig(libibverbs)

%description -n libpindown-devel
What you need to build a program against libpindown.

%package dkms
Summary:        The optional kernel module of pindown
License:        GPL-2.0-only OR BSD-3-Clause
BuildArch:      noarch
Requires:       dkms
Requires(post): dkms
Requires(preun): dkms

%description dkms
The source of the kernel module, which DKMS builds for each kernel.

%prep
%setup -q

%build
%{?choose_compiler}
export CFLAGS="%{optflags}" CXXFLAGS="%{optflags}" LDFLAGS="%{?build_ldflags}"
cmake -S . -B build -DBUILD_TESTING=OFF -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCMAKE_INSTALL_PREFIX=%{_prefix} \
  -DCMAKE_INSTALL_LIBDIR=%{_lib} -DCMAKE_INSTALL_DOCDIR=%{_defaultdocdir}/pindown \
  -DPINDOWN_VERBS=ON -DPINDOWN_URING=%{with uring}
cmake --build build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build
rm -r %{buildroot}%{_datadir}/doc/libpindown0

%post -n libpindown -p /sbin/ldconfig
%postun -n libpindown -p /sbin/ldconfig

%post dkms
# A node without kernel headers still gets the package, and DKMS says why it built nothing.
dkms install pindown/%{version} || :

%preun dkms
# If only the release is upgraded, the new package goes on using this version of the module.
if [ "$1" = 0 ] || [ "$(ls -d %{_usrsrc}/pindown-* | wc -l)" != 1 ]; then
  dkms remove pindown/%{version} --all || :
fi

%files
%{_bindir}/pindown
%{_libdir}/pindown/
%{_mandir}/man1/pindown.1*
%{_mandir}/man7/pindown.7*
%doc %{_defaultdocdir}/pindown/
%exclude %{_defaultdocdir}/pindown/examples

%files -n libpindown
%license LICENSE
%{_libdir}/libpindown.so.*

%files -n libpindown-devel
%{_includedir}/pindown/
%{_libdir}/libpindown.so
%{_libdir}/cmake/pindown/
%{_libdir}/pkgconfig/pindown.pc
%{_mandir}/man3/pindown_*
%doc %{_defaultdocdir}/pindown/examples/

%files dkms
%{_usrsrc}/pindown-%{version}/
%{_prefix}/lib/udev/rules.d/60-pindown.rules
