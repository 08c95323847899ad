// Two reliable queue pairs on one port, connected to each other. Nothing leaves the machine.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace pindown::loopback {

class QueuePairs {
 public:
  // On the first device that has an active port and reliable queue pairs, after skipping some such devices.
  static std::optional<QueuePairs> open(size_t skip = 0, std::string* why_not = nullptr) {
    if (why_not != nullptr) *why_not = "no RDMA device has an active port";
    const Owned<ibv_device*, ibv_free_device_list> devices(ibv_get_device_list(nullptr));
    for (ibv_device** device = devices.get(); device != nullptr && *device != nullptr; ++device) {
      try {
        std::optional<QueuePairs> opened = open_on(*device);
        if (opened && skip-- == 0) return opened;
      } catch (const std::system_error& error) {  // EFA, for one, has only datagrams
        if (why_not != nullptr)
          *why_not = std::string(ibv_get_device_name(*device)) + " gives no reliable connection (" +
                     error.what() + ")";
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] ibv_pd* pd() const { return pd_.get(); }
  [[nodiscard]] ibv_cq* cq() const { return cq_.get(); }
  [[nodiscard]] ibv_comp_channel* channel() const { return channel_.get(); }

  // Each of these three waits for its completion, and throws if that is an error.
  void write(ibv_sge from, uint64_t to, uint32_t rkey) {
    post(IBV_WR_RDMA_WRITE, from, to, rkey);
    complete();
  }
  void read(ibv_sge into, uint64_t from, uint32_t rkey) {
    post(IBV_WR_RDMA_READ, into, from, rkey);
    complete();
  }
  void send(ibv_sge from, ibv_sge into) {
    ibv_recv_wr request{0, nullptr, &into, 1};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_recv(responder_.get(), &request, &refused), "ibv_post_recv");
    post(IBV_WR_SEND, from, 0, 0);
    complete();
    complete();
  }

  void post(ibv_wr_opcode opcode, ibv_sge local, uint64_t remote, uint32_t rkey) {
    ibv_send_wr request{};
    request.sg_list = &local;
    request.num_sge = 1;
    request.opcode = opcode;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma = {remote, rkey};
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(requester_.get(), &request, &refused), "ibv_post_send");
  }
  void complete() {
    ibv_wc completion{};
    int polled = 0;
    while (polled == 0) polled = ibv_poll_cq(cq_.get(), 1, &completion);
    check(polled < 0 ? EIO : 0, "ibv_poll_cq");
    if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error(ibv_wc_status_str(completion.status));
  }

 private:
  template <auto destroy>
  struct Destroy {
    void operator()(auto* object) const { destroy(object); }
  };
  template <typename T, auto destroy>
  using Owned = std::unique_ptr<T, Destroy<destroy>>;

  static void check(int error, const char* call) {
    if (error != 0) throw std::system_error(error, std::generic_category(), call);
  }
  template <typename T>
  static T* made(T* object, const char* call) {
    if (object == nullptr) throw std::system_error(errno, std::generic_category(), call);
    return object;
  }

  static std::optional<QueuePairs> open_on(ibv_device* device) {
    Owned<ibv_context, ibv_close_device> context(ibv_open_device(device));
    if (!context) return std::nullopt;
    std::vector<ibv_gid_entry> gids(1024);
    gids.resize(std::max<ssize_t>(ibv_query_gid_table(context.get(), gids.data(), gids.size(), 0), 0));
    // From the end, where RoCE lists its routable addresses.
    for (auto gid = gids.rbegin(); gid != gids.rend(); ++gid) {
      ibv_port_attr port{};
      if (ibv_query_port(context.get(), gid->port_num, &port) == 0 && port.state == IBV_PORT_ACTIVE)
        return QueuePairs(std::move(context), *gid, port.lid);
    }
    return std::nullopt;
  }

  QueuePairs(Owned<ibv_context, ibv_close_device> opened, const ibv_gid_entry& gid, uint16_t lid)
      : context_(std::move(opened)),
        pd_(made(ibv_alloc_pd(context()), "ibv_alloc_pd")),
        channel_(made(ibv_create_comp_channel(context()), "ibv_create_comp_channel")),
        cq_(made(ibv_create_cq(context(), 16, nullptr, channel(), 0), "ibv_create_cq")),
        requester_(new_queue_pair()),
        responder_(new_queue_pair()) {
    connect(requester_.get(), responder_->qp_num, gid, lid);
    connect(responder_.get(), requester_->qp_num, gid, lid);
  }

  [[nodiscard]] ibv_qp* new_queue_pair() const {
    ibv_qp_init_attr wanted{nullptr, cq(), cq(), nullptr, {4, 4, 1, 1, 0}, IBV_QPT_RC, 0};
    return made(ibv_create_qp(pd(), &wanted), "ibv_create_qp");
  }

  static void connect(ibv_qp* qp, uint32_t peer, const ibv_gid_entry& gid, uint16_t lid) {
    ibv_qp_attr to{};
    to.port_num = to.ah_attr.port_num = gid.port_num;
    to.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    to.path_mtu = IBV_MTU_1024;
    to.dest_qp_num = peer;
    to.max_dest_rd_atomic = to.max_rd_atomic = 1;
    to.ah_attr.dlid = lid;
    to.ah_attr.is_global = 1;
    to.ah_attr.grh = {gid.gid, 0, static_cast<uint8_t>(gid.gid_index), 1, 0};
    to.timeout = 18;
    to.retry_cnt = to.rnr_retry = 7;
    const auto step = [&](ibv_qp_state state, int fields) {
      to.qp_state = state;
      check(ibv_modify_qp(qp, &to, IBV_QP_STATE | fields), "ibv_modify_qp");
    };
    step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    step(IBV_QPS_RTS,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  Owned<ibv_context, ibv_close_device> context_;
  Owned<ibv_pd, ibv_dealloc_pd> pd_;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  Owned<ibv_cq, ibv_destroy_cq> cq_;
  Owned<ibv_qp, ibv_destroy_qp> requester_;
  Owned<ibv_qp, ibv_destroy_qp> responder_;
};

}  // namespace pindown::loopback
