/* abi/gdaki.h against a release's own headers, which are C++. It passes if it compiles. */
#include <nccl_device/gin/gdaki/doca_gpunetio/common/doca_gpunetio_verbs_dev.h>
#include <nccl_device/gin/gdaki/gin_gdaki_device_host_common.h>

#include "abi/gdaki.h"

#define SAME_PLACE(ours, our_field, theirs, their_field) \
	static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field), #our_field)
#define SAME_FIELD(ours, our_field, theirs, their_field)  \
	SAME_PLACE(ours, our_field, theirs, their_field); \
	static_assert(sizeof(((ours *)0)->our_field) == sizeof(((theirs *)0)->their_field), #our_field)
#define QP_FIELD(ours, theirs) SAME_FIELD(anvil_qp, ours, doca_gpu_dev_verbs_qp, theirs)
#define VIEW_FIELD(ours, theirs) SAME_FIELD(anvil_gdaki_view, ours, ncclGinGdakiGPUContext, theirs)
#define WQE_OFFSET(field, bytes) static_assert(offsetof(doca_gpu_dev_verbs_wqe, field) == (bytes), #field)
#define SAME_NUMBER(ours, theirs) static_assert((uint64_t)(ours) == (uint64_t)(theirs), #ours)

SAME_NUMBER(sizeof(anvil_qp), sizeof(doca_gpu_dev_verbs_qp));
QP_FIELD(reserved, sq_rsvd_index);
QP_FIELD(ready, sq_ready_index);
QP_FIELD(depth, sq_wqe_num);
QP_FIELD(mask, sq_wqe_mask);
QP_FIELD(slots, sq_wqe_daddr);
QP_FIELD(doorbell, sq_db);
QP_FIELD(cqes, cq_sq.cqe_daddr);
QP_FIELD(cq_depth, cq_sq.cqe_num);
QP_FIELD(polled, cq_sq.cqe_ci);
QP_FIELD(doorbell_kind, nic_handler);
static_assert(offsetof(anvil_qp, completed) >= offsetof(doca_gpu_dev_verbs_qp, cq_sq) + sizeof(doca_gpu_dev_verbs_cq),
	      "our own words lie behind the completion queue");
SAME_NUMBER(ANVIL_QP_RINGS_BY_MAXIMUM, DOCA_GPUNETIO_VERBS_NIC_HANDLER_CPU_PROXY);

SAME_NUMBER(ANVIL_GDAKI_DEVICE_VERSION, NCCL_GIN_GDAKI_VERSION);
VIEW_FIELD(queue_pairs, gdqp);
VIEW_FIELD(companions, companion_gdqp);
VIEW_FIELD(counters.cells, counters_table.buffer);
VIEW_FIELD(counters.keys, counters_table.rkeys);
VIEW_FIELD(counters.first, counters_table.offset);
VIEW_FIELD(signals.cells, signals_table.buffer);
VIEW_FIELD(signals.keys, signals_table.rkeys);
VIEW_FIELD(signals.first, signals_table.offset);
SAME_PLACE(anvil_gdaki_view, tag, ncclGinGdakiGPUContext, sink_buffer_lkey);
#if NCCL_RELEASE < 23005
SAME_NUMBER(ANVIL_GDAKI_VIEW_SIZE_1, sizeof(ncclGinGdakiGPUContext));
#else
SAME_NUMBER(ANVIL_GDAKI_VIEW_SIZE_2, sizeof(ncclGinGdakiGPUContext));
VIEW_FIELD(last_issued_get, last_issued_get);
VIEW_FIELD(last_visible_get, last_visible_get);
#endif
#if NCCL_RELEASE >= 23200
SAME_NUMBER(ANVIL_GDAKI_TAG >> 8 * (offsetof(ncclGinGdakiGPUContext, use_mcst) - offsetof(anvil_gdaki_view, tag)) &
		    0xFF,
	    false);
/* What we leave zero. */
SAME_NUMBER(DOCA_GPUNETIO_VERBS_CQ_64B, 0);
#endif
SAME_FIELD(anvil_gdaki_window, keys, ncclGinGdakiMemHandle, rkeys);
SAME_FIELD(anvil_gdaki_window, local_key, ncclGinGdakiMemHandle, lkey);

SAME_NUMBER(sizeof(anvil_wqe), sizeof(doca_gpu_dev_verbs_wqe));
WQE_OFFSET(rw_cseg.opmod_idx_opcode, 0);
WQE_OFFSET(rw_rseg.raddr, 16);
WQE_OFFSET(rw_rseg.rkey, 24);
WQE_OFFSET(rw_dseg0.byte_count, 32);
WQE_OFFSET(rw_dseg0.lkey, 36);
WQE_OFFSET(rw_dseg0.addr, 40);
WQE_OFFSET(at_seg.swap_add, 32);
WQE_OFFSET(wait_dseg.max_index, 24);
SAME_NUMBER(DOCA_GPUNETIO_VERBS_MKEY_SWAPPED, 1);
SAME_NUMBER(ANVIL_WQE_INLINE, DOCA_GPUNETIO_IB_MLX5_INLINE_SEG);
SAME_NUMBER(ANVIL_WQE_NOP, DOCA_GPUNETIO_IB_MLX5_OPCODE_NOP);
SAME_NUMBER(ANVIL_WQE_WRITE, DOCA_GPUNETIO_IB_MLX5_OPCODE_RDMA_WRITE);
SAME_NUMBER(ANVIL_WQE_WAIT, DOCA_GPUNETIO_IB_MLX5_OPCODE_WAIT);
SAME_NUMBER(ANVIL_WQE_READ, DOCA_GPUNETIO_IB_MLX5_OPCODE_RDMA_READ);
SAME_NUMBER(ANVIL_WQE_FETCH_ADD, DOCA_GPUNETIO_IB_MLX5_OPCODE_ATOMIC_FA);
SAME_NUMBER(ANVIL_WQE_DUMP, DOCA_GPUNETIO_IB_MLX5_OPCODE_DUMP);
SAME_NUMBER(ANVIL_CQE_BYTES, sizeof(doca_gpunetio_ib_mlx5_cqe64));
SAME_NUMBER(4 * ANVIL_CQE_WORD, offsetof(doca_gpunetio_ib_mlx5_cqe64, wqe_counter));
SAME_NUMBER(4 * ANVIL_CQE_WORD + 3, offsetof(doca_gpunetio_ib_mlx5_cqe64, op_own));
