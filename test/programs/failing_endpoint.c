/* Closes an endpoint by force while a rendezvous waits on it, as UCX does when a peer fails. It maps the
 * buffer before and after. */
#include <stdio.h>
#include <ucp/api/ucp.h>

#include "require.h"

enum { SIZE = 1 << 20 };

static ucp_worker_h workers[2];

static void progress(void) {
  for (int i = 0; i < 2; ++i) ucp_worker_progress(workers[i]);
}

static ucs_status_t finish(void* request) {
  if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
  ucs_status_t status = UCS_OK;
  while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) progress();
  ucp_request_free(request);
  return status;
}

static void map_once(ucp_context_h context, void* buffer) {
  const ucp_mem_map_params_t bytes = {
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
      .address = buffer,
      .length = SIZE};
  ucp_mem_h handle = NULL;
  REQUIRE(ucp_mem_map(context, &bytes, &handle) == UCS_OK && ucp_mem_unmap(context, handle) == UCS_OK);
}

int main(void) {
  const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  ucp_context_h context = NULL;
  require(ucp_init(&features, NULL, &context) == UCS_OK, "no context");
  const ucp_worker_params_t plain = {0};
  for (int i = 0; i < 2; ++i) require(ucp_worker_create(context, &plain, &workers[i]) == UCS_OK, "no worker");
  ucp_worker_attr_t peer = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  require(ucp_worker_query(workers[1], &peer) == UCS_OK, "no address");
  const ucp_ep_params_t link = {
      .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
      .address = peer.address,
      .err_mode = UCP_ERR_HANDLING_MODE_PEER};
  ucp_ep_h endpoint = NULL;
  require(ucp_ep_create(workers[0], &link, &endpoint) == UCS_OK, "no endpoint");
  const ucp_request_param_t usual = {0};
  require(finish(ucp_ep_flush_nbx(endpoint, &usual)) == UCS_OK, "no connection");

  static char message[SIZE];
  map_once(context, message);
  void* sending = ucp_tag_send_nbx(endpoint, message, SIZE, 1, &usual);
  ucp_tag_recv_info_t arrived;
  while (ucp_tag_probe_nb(workers[1], 1, UINT64_MAX, 0, &arrived) == NULL) progress();
  const ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
  finish(ucp_ep_close_nbx(endpoint, &force));
  puts(ucs_status_string(finish(sending)));
  map_once(context, message);
  return 0;
}
