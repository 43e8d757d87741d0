# CMake reads this before Horovod's own files. It suits the build to current tools, and shortens it.

# setup.py asks for debugging information, which only slows the compiler down here.
set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O2 -DNDEBUG" CACHE STRING "")

if(DEFINED ENV{HOROVOD_GPU_OPERATIONS})
  set(CMAKE_CUDA_RUNTIME_LIBRARY "$ENV{TFDIST_CUDA_RUNTIME}")
elseif(NOT "$ENV{TFDIST_FRAMEWORK}" STREQUAL "torch")
  # Horovod tries out any nvcc that it finds, even when it has nothing for it to compile. For a
  # PyTorch that has CUDA, it always has something.
  set(CMAKE_CUDA_COMPILER NOTFOUND)
  set(CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit ON)
endif()

function(adjust_horovod_build)
  if(TARGET tensorflow)
    set(library tensorflow)
  elseif(TARGET pytorch)
    set(library pytorch)
  else()
    return() # one of the small projects with which CMake tests the compiler
  endif()

  # GCC 14 and later refuse an assignment to this const member, even in a template that is not used.
  set(header "${CMAKE_SOURCE_DIR}/third_party/flatbuffers/include/flatbuffers/stl_emulation.h")
  file(READ "${header}" text)
  string(REPLACE "const size_type count_;" "size_type count_;" text "${text}")
  file(WRITE "${header}" "${text}")
  # Horovod counts on other standard headers to include these, which newer ones do not.
  target_compile_options(${library} PRIVATE "SHELL:-include cstdint" "SHELL:-include stdexcept")

  # Most of the time goes into reading the same headers for every file, so compile files in
  # batches.
  set_target_properties(${library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 20)
  # No framework uses the kernels that are compiled again for the old C++ ABI.
  if(TARGET compatible_horovod_cuda_kernels)
    set_target_properties(compatible_horovod_cuda_kernels PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  cmake_language(CALL adjust_for_${library})
endfunction()

# One of Gloo's local names clashes with a neighbour's, so that file stays apart.
function(batch_gloo name)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 20)
  set_source_files_properties(
    "${CMAKE_SOURCE_DIR}/third_party/${name}/gloo/allreduce.cc"
    TARGET_DIRECTORY ${name} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  )
endfunction()

function(adjust_for_pytorch)
  # PyTorch's headers need C++20.
  set_target_properties(pytorch PROPERTIES CXX_STANDARD 20)
  # Gloo, compiled to an older standard, defines Store::kDefaultTimeout a second time.
  target_link_options(pytorch PRIVATE "LINKER:--allow-multiple-definition")
  batch_gloo(gloo)
endfunction()

function(adjust_for_tensorflow)
  # TensorFlow exports CUDA 12's runtime and is linked first, so the linker would pass this over.
  if("$ENV{TFDIST_CUDA_RUNTIME}" STREQUAL "Static")
    target_link_options(
      tensorflow PRIVATE "LINKER:--whole-archive,-lcudart_static,--no-whole-archive"
    )
  endif()

  # TensorFlow links with a second copy of Gloo, compiled as C++17, and never with this one.
  set_target_properties(gloo PROPERTIES EXCLUDE_FROM_ALL ON)
  batch_gloo(compatible17_gloo)
  # TensorFlow's macros clash with those of these files' neighbours.
  set_source_files_properties(
    "${CMAKE_SOURCE_DIR}/horovod/tensorflow/mpi_ops.cc"
    "${CMAKE_SOURCE_DIR}/horovod/tensorflow/xla_mpi_ops.cc"
    TARGET_DIRECTORY tensorflow PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  )
endfunction()

# Horovod's targets exist only once all its files have been read.
cmake_language(DEFER CALL adjust_horovod_build)
