schema: 1
profile: pytorch
root: test
checkout_lists:
  blocked_prefixes:
  - ao
  - custom_backend
  - fx
  - jit
  - mobile
  - onnx_caffe2
  - package
  - quantization
  - autograd
  - cpp_extensions/open_registration_extension/torch_openreg/tests
  blocked:
  - custom_operator/test_custom_ops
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
  - lazy/test_meta_kernel
  - lazy/test_extract_compiled_graph
  - test/inductor/test_aot_inductor_utils
  - inductor/test_aoti_cross_compile_windows
  - onnx/test_onnxscript_no_runtime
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
  - test_autoload_enable
  - test_autoload_disable
  serial:
  - test_alone
  no_reruns:
  - test_public_bindings
  - distributed*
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
  - '!cpp_extensions*'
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
  - test_ops
  - test_mps
  - test_metal
  - test_modules
  - test_linalg
  - test_scaled_matmul_cuda
  - nn/test_convolution
  - nn/test_dropout
  - nn/test_pooling
  - test_view_ops
  - test_nn
  - distributions/test_distributions
  - inductor/test_mps_basic
  - inductor/test_torchinductor
  - inductor/test_aot_inductor
  - inductor/test_torchinductor_dynamic_shapes
  mps_only: []
  onnx:
  - onnx*
  openreg:
  - test_openreg
  quantization:
  - test_quantization*
  xpu_only:
  - test_xpu
  - test_xpu_expandable_segments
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
  - test_determination*
  - test_jit_legacy*
  - test_cuda_nvml_based_avail*
  - test_jit_cuda_fuser*
  - distributed/pipelining/test_dtensor_pp_integration*
  - inductor/test_cpu_repro*
  not_on_rocm_gfx1100:
  - inductor/test_max_autotune*
  - inductor/test_torchinductor_dynamic_shapes*
  - inductor/test_torchinductor_opinfo*
  - inductor/test_ck_backend*
  not_on_s390x:
  - dynamo/test_misc*
  - dynamo/test_utils*
  - dynamo/test_dynamic_shapes*
  - dynamo/test_backends*
  - dynamo/test_modules*
  - inductor/test_cpu_repro*
  - inductor/test_cpu_select_algorithm*
  - inductor/test_torchinductor_codegen_dynamic_shapes*
  - inductor/test_torchinductor*
  - inductor/test_torchinductor_dynamic_shapes*
  - inductor/test_torchinductor_opinfo*
  - inductor/test_aot_inductor*
  - inductor/test_best_config*
  - inductor/test_cudacodecache*
  - inductor/test_inductor_utils*
  - inductor/test_inplacing_pass*
  - inductor/test_kernel_benchmark*
  - inductor/test_max_autotune*
  - inductor/test_move_constructors_to_gpu*
  - inductor/test_multi_kernel*
  - inductor/test_pattern_matcher*
  - inductor/test_perf*
  - inductor/test_select_algorithm*
  - inductor/test_snode_runtime*
  - inductor/test_triton_wrapper*
  - inductor/test_custom_post_grad_passes*
  - inductor/test_mkldnn_pattern_matcher*
  - inductor/test_layout_optim*
  - inductor/test_config*
  - onnx/test_utility_funs*
  - onnx/test_models_quantized_onnxruntime*
  - onnx/test_pytorch_onnx_onnxruntime*
  - lazy/test_meta_kernel*
  - profiler/test_profiler*
  - test_jit*
  - test_nn*
  - test_quantization*
  - test_metal*
  - test_mps*
  - test_decomp*
  - test_model_exports_to_core_aten*
  - test_fx*
  - doctests*
  - test_tensorboard*
  - test_public_bindings*
  - test_testing*
  - fx/test_z3_gradual_types*
  - test_proxy_tensor*
  - distributed*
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
  not_on_windows_sm89:
  - functorch/test_aotdispatch*
  - functorch/test_control_flow*
  - nn/test_convolution*
  - profiler/test_profiler*
  - test_modules*
  - test_expanded_weights*
  - test_jit*
  - test_nested_tensor*
  - test_nestedtensor*
  - test_nn*
  - test_custom_ops*
  - test_testing*
  - test_decomp*
  - test_transformers*
  - test_ops*
  - test_linalg*
  - test_matmul_cuda*
  - functorch/test_ops*
  - test_scaled_matmul_cuda*
  not_on_windows_sm120:
  - cpp/test_api*
  not_on_xpu:
  - test_autograd*
  - profiler/test_memory_profiler*
  not_without_lapack:
  - distributions/test_constraints*
  - distributions/test_distributions*
  not_with_slow_gradcheck:
  - '*'
  - '!test_ops_gradients'
  - '!test_ops_fwd_gradients'
  - '!test_modules'
  - '!test_autograd'
  - '!autograd/test_functional'
  - '!autograd/test_complex'
  - '!test_nn'
  - '!nn/test_convolution'
  - '!nn/test_pooling'
  - '!nn/test_parametrization'
  - '!test_linalg'
  - '!test_sparse'
  - '!test_sparse_csr'
  - '!test_nestedtensor'
  - '!test_foreach'
  - '!test_view_ops'
  - '!test_segment_reductions'
  - '!test_transformers'
  - '!test_mkldnn'
  - '!distributions/test_distributions'
  - '!optim/test_optim'
  process_per_test:
  - test_cuda_primary_ctx
  - test_cuda_nvml_based_avail
  - test_gpu_trace
  - functorch/test_control_flow_cuda_initialization
  - distributed/test_c10d_nccl
  - distributed/test_c10d_ucc
  - distributed/test_c10d_spawn_gloo
  - distributed/test_c10d_spawn_ucc
  - distributed/rpc/test_share_memory
  - distributed/test_c10d_gloo
  - distributed/test_c10d_common
  - distributed/test_pg_wrapper
  shared_classes:
  - distributed/test_c10d_gloo::ProcessGroupGlooTest
  - distributed/test_c10d_gloo::ProcessGroupGlooLazyInitTest
  - distributed/test_c10d_gloo::ProcessGroupGlooFRTest
  - distributed/test_c10d_common::PythonProcessGroupExtensionTest
  - distributed/test_c10d_common::ProcessGroupWithDispatchedCollectivesTests
  - distributed/test_c10d_common::LocalRankTest
  - distributed/test_pg_wrapper::ProcessGroupGlooWrapperTest
  each_backend:
  - distributed/test_distributed_spawn
  - distributed/algorithms/quantization/test_quantization
  unknown_handlers: []
  habits:
  - periodic_marker
  - mps_classes_only
  - init_labels
  - doctest_warnings
  - doctest_distributed
  slow_list_url: []
  disabled_list_url: []
