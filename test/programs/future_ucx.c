/* Preloaded, it makes UCX claim a version that no release of ours knows. */
void ucp_get_version(unsigned* major, unsigned* minor, unsigned* release) {
  *major = 1;
  *minor = 99;
  *release = 0;
}
