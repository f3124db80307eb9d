schema: 1
profile: pytorch
root: test
checkout_lists:
  blocked_prefixes:
  - ao
  - bottleneck_test
  - custom_backend
  - custom_operator
  - fx
  - jit
  - mobile
  - onnx_caffe2
  - package
  - quantization
  - autograd
  blocked:
  - test_bundled_images
  - test_cpp_extensions_aot
  - test_determination
  - test_jit_fuser
  - test_jit_simple
  - test_jit_string
  - test_kernel_launch_checks
  - test_nnapi
  - test_static_runtime
  - test_throughput_benchmark
  - distributed/bin/test_script
  - distributed/elastic/multiprocessing/bin/test_script
  - distributed/launcher/bin/test_script
  - distributed/launcher/bin/test_script_init_method
  - distributed/launcher/bin/test_script_is_torchelastic_launched
  - distributed/launcher/bin/test_script_local_rank
  - distributed/test_c10d_spawn
  - distributions/test_transforms
  - distributions/test_utils
  - test/inductor/test_aot_inductor_utils
  - onnx/test_pytorch_onnx_onnxruntime_cuda
  - onnx/test_models
  - cpp/CMakeFiles
  - cpp/CTestTestfile.cmake
  - cpp/Makefile
  - cpp/cmake_install.cmake
  - cpp/c10_intrusive_ptr_benchmark
  - cpp/example_allreduce
  - cpp/parallel_benchmark
  - cpp/protoc
  - cpp/protoc-3.13.0.0
  - cpp/torch_shm_manager
  - cpp/tutorial_tensorexpr
  extra:
  - test_cpp_extensions_aot_ninja
  - test_cpp_extensions_aot_no_ninja
  - distributed/elastic/timer/api_test
  - distributed/elastic/timer/local_timer_example
  - distributed/elastic/timer/local_timer_test
  - distributed/elastic/events/lib_test
  - distributed/elastic/metrics/api_test
  - distributed/elastic/utils/logging_test
  - distributed/elastic/utils/util_test
  - distributed/elastic/utils/distributed_test
  - distributed/elastic/multiprocessing/api_test
  - doctests
  serial:
  - test_alone
  - test_nn
  - test_fake_tensor
  - test_cpp_api_parity
  - test_reductions
  - test_fx_backends
  - test_cpp_extensions_jit
  - test_torch
  - test_tensor_creation_ops
  - test_dispatch
  - test_python_dispatch
  - test_spectral_ops
  - nn/test_pooling
  - nn/test_convolution
  - distributions/test_distributions
  - test_fx
  - functorch/test_memory_efficient_fusion
  - test_utils
  - test_sort_and_select
  - test_backward_compatible_arguments
  - test_autocast
  - test_native_mha
  - test_module_hooks
  - inductor/test_max_autotune
  - inductor/test_cutlass_backend
  - inductor/test_flex_attention
  - test_jit_profiling
  - test_jit_legacy
  - test_jit_fuser_legacy
  - onnx/test_models
  - onnx/test_models_quantized_onnxruntime
  - onnx/test_models_onnxruntime
  - onnx/test_custom_ops
  - onnx/test_utility_funs
  - test_cpp_extensions_open_device_registration
  - test_cpp_extensions_stream_and_event
  - test_cpp_extensions_mtia_backend
  - test_jit_disabled
  - test_mobile_optimizer
  - test_multiprocessing
  - test_multiprocessing_spawn
  - test_namedtuple_return_api
  - test_overrides
  - test_show_pickle
  - test_tensorexpr
  - test_cuda_primary_ctx
  - test_cuda_trace
  - inductor/test_benchmark_fusion
  - test_cuda_nvml_based_avail
  - test_autograd_fallback
  - distributed/fsdp*
  no_reruns:
  - test_public_bindings
  aot_dispatch:
  - functorch/test_aotdispatch*
  core:
  - test_autograd
  - test_autograd_fallback
  - test_modules
  - test_nn
  - test_ops
  - test_ops_gradients
  - test_ops_fwd_gradients
  - test_ops_jit
  - test_torch
  cpp:
  - cpp*
  cpython:
  - '*cpython*'
  distributed:
  - distributed*
  dynamo:
  - dynamo*
  einops:
  - dynamo/test_einops*
  export:
  - export*
  functorch:
  - functorch*
  inductor:
  - inductor*
  jit:
  - '*jit*'
  jit_executor:
  - test_jit_profiling
  - test_jit_legacy
  - test_jit_fuser_legacy
  mps:
  - test_mps
  - test_metal
  - test_modules
  mps_only:
  - test_mps
  - test_metal
  onnx:
  - onnx*
  openreg:
  - test_openreg
  quantization:
  - test_quantization*
  xpu_only:
  - test_xpu
  not_on_cuda_builds:
  - distributions/test_constraints
  not_on_python_3_12:
  - functorch/test_dims
  - functorch/test_rearrange
  - functorch/test_parsing
  - functorch/test_memory_efficient_fusion
  - torch_np/numpy_tests/core/test_multiarray
  not_on_rocm:
  - distributed/rpc/test_faulty_agent*
  - distributed/rpc/test_tensorpipe_agent*
  - distributed/rpc/test_share_memory*
  - distributed/rpc/cuda/test_tensorpipe_agent*
  - distributed/_shard/checkpoint/test_checkpointdistributed/_shard/checkpoint/test_file_system_checkpointdistributed/_shard/sharding_spec/test_sharding_spec*
  - distributed/_shard/sharding_plan/test_sharding_plan*
  - distributed/_shard/sharded_tensor/test_sharded_tensor*
  - distributed/_shard/sharded_tensor/test_sharded_tensor_reshard*
  - distributed/_shard/sharded_tensor/ops/test_embedding*
  - distributed/_shard/sharded_tensor/ops/test_embedding_bag*
  - distributed/_shard/sharded_tensor/ops/test_binary_cmp*
  - distributed/_shard/sharded_tensor/ops/test_init*
  - distributed/_shard/sharded_optim/test_sharded_optim*
  - test_determination*
  - test_jit_legacy*
  - test_cuda_nvml_based_avail*
  - test_jit_cuda_fuser*
  - distributed/_tensor/test_attention*
  not_on_rocm_gfx1100: []
  not_on_s390x: []
  not_on_windows:
  - distributed/nn/jit/test_instantiator*
  - distributed/rpc/test_faulty_agent*
  - distributed/rpc/test_tensorpipe_agent*
  - distributed/rpc/test_share_memory*
  - distributed/rpc/cuda/test_tensorpipe_agent*
  - distributed/pipeline/sync/skip/test_api*
  - distributed/pipeline/sync/skip/test_gpipe*
  - distributed/pipeline/sync/skip/test_inspect_skip_layout*
  - distributed/pipeline/sync/skip/test_leak*
  - distributed/pipeline/sync/skip/test_portal*
  - distributed/pipeline/sync/skip/test_stash_pop*
  - distributed/pipeline/sync/skip/test_tracker*
  - distributed/pipeline/sync/skip/test_verify_skippables*
  - distributed/pipeline/sync/test_balance*
  - distributed/pipeline/sync/test_bugs*
  - distributed/pipeline/sync/test_checkpoint*
  - distributed/pipeline/sync/test_copy*
  - distributed/pipeline/sync/test_deferred_batch_norm*
  - distributed/pipeline/sync/test_dependency*
  - distributed/pipeline/sync/test_inplace*
  - distributed/pipeline/sync/test_microbatch*
  - distributed/pipeline/sync/test_phony*
  - distributed/pipeline/sync/test_pipe*
  - distributed/pipeline/sync/test_pipeline*
  - distributed/pipeline/sync/test_stream*
  - distributed/pipeline/sync/test_transparency*
  - distributed/pipeline/sync/test_worker*
  - distributed/elastic/agent/server/test/api_test*
  - distributed/elastic/multiprocessing/api_test*
  - distributed/_shard/checkpoint/test_checkpointdistributed/_shard/checkpoint/test_file_system_checkpointdistributed/_shard/sharding_spec/test_sharding_spec*
  - distributed/_shard/sharding_plan/test_sharding_plan*
  - distributed/_shard/sharded_tensor/test_sharded_tensor*
  - distributed/_shard/sharded_tensor/test_sharded_tensor_reshard*
  - distributed/_shard/sharded_tensor/ops/test_embedding*
  - distributed/_shard/sharded_tensor/ops/test_embedding_bag*
  - distributed/_shard/sharded_tensor/ops/test_binary_cmp*
  - distributed/_shard/sharded_tensor/ops/test_init*
  - distributed/_shard/sharded_optim/test_sharded_optim*
  - distributed/fsdp*
  not_on_windows_arm:
  - cpp_extensions_aot_no_ninja*
  - cpp_extensions_aot_ninja*
  - cpp_extensions_jit*
  - jit*
  - jit_fuser*
  not_on_windows_sm89: []
  not_on_windows_sm120: []
  not_on_xpu:
  - test_autograd*
  not_without_lapack:
  - distributions/test_constraints*
  - distributions/test_distributions*
  not_with_slow_gradcheck:
  - doctests
  - test_meta
  - test_hub
  - test_fx
  - test_decomp
  - test_cpp_extensions_jit
  - test_jit
  - test_ops
  - test_ops_jit
  - dynamo/test_recompile_ux
  - inductor/test_smoke
  - test_quantization
  process_per_test:
  - test_cuda_primary_ctx
  - test_cuda_nvml_based_avail
  - test_cuda_trace
  - distributed/test_c10d_nccl
  - distributed/test_c10d_gloo
  - distributed/test_c10d_ucc
  - distributed/test_c10d_common
  - distributed/test_c10d_spawn_gloo
  - distributed/test_c10d_spawn_nccl
  - distributed/test_c10d_spawn_ucc
  - distributed/test_store
  - distributed/test_pg_wrapper
  - distributed/rpc/test_faulty_agent
  - distributed/rpc/test_tensorpipe_agent
  - distributed/rpc/test_share_memory
  - distributed/rpc/cuda/test_tensorpipe_agent
  shared_classes: []
  each_backend:
  - distributed/test_distributed_spawn
  - distributed/algorithms/quantization/test_quantization
  unknown_handlers: []
  habits:
  - exclude_by_prefix
  - td_in_some_configs
  - two_or_three_ranks
  - ucc
  - repeat_distributed
  - setup_py
  - backends_per_test
  slow_list_url:
  - https://ossci-metrics.s3.amazonaws.com/slow-tests.json?versionId=oKMp2dsjwgbtvuXJrL9fZbQiSJkiw91I
  disabled_list_url:
  - https://ossci-metrics.s3.amazonaws.com/disabled-tests-condensed.json?versionId=0zzD6gFqZ9l2Vs1SYtjHXSuVLz6BaLtE
