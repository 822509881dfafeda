# Installs the command, the C++ API and the manual. tools/package.py adds the shared libraries and their licences.
include(CMakePackageConfigHelpers)

# Built with this path too: CMake would else reserve room for it with empty entries, which mean the current folder.
set_target_properties(mpconvert PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/mpconvert" INSTALL_RPATH_USE_LINK_PATH ON
                                           BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS mpconvert DESTINATION bin)

# In the order that a linker needs.
set(layers pipeline report search options passes targets validation calibration data gradients runtime kernels graph solver core)
list(TRANSFORM layers PREPEND mpconvert_)
install(TARGETS ${layers} DESTINATION lib/mpconvert)
set(dependencies)
foreach(layer ${layers})
  get_target_property(linked ${layer} LINK_LIBRARIES)
  list(APPEND dependencies ${linked})
endforeach()
list(FILTER dependencies EXCLUDE REGEX "^mpconvert_|^nlohmann_json|^RapidJSON|^Eigen3")
list(REMOVE_DUPLICATES dependencies)

# mpconvert.h and all that it includes.
set(pending pipeline/mpconvert.h)
install(FILES ${pending} DESTINATION include/mpconvert)
set(headers)
while(pending)
  list(POP_BACK pending header)
  if(NOT header IN_LIST headers)
    list(APPEND headers ${header})
    get_filename_component(folder ${header} DIRECTORY)
    install(FILES ${header} DESTINATION include/mpconvert/${folder})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(STRINGS ${header} included REGEX "^#include \"")
    list(TRANSFORM included REPLACE "^#include \"([^\"]+)\".*" "\\1")
    list(APPEND pending ${included})
  endif()
endwhile()

configure_file(cmake/mpconvertConfig.cmake.in mpconvertConfig.cmake @ONLY)
write_basic_package_version_file(mpconvertConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/mpconvertConfig.cmake ${PROJECT_BINARY_DIR}/mpconvertConfigVersion.cmake
              cmake/libraries.cmake DESTINATION lib/cmake/mpconvert)

foreach(shell_and_file bash:bash-completion/completions/mpconvert zsh:zsh/site-functions/_mpconvert
                       fish:fish/vendor_completions.d/mpconvert.fish)
  string(REGEX MATCH "(.*):(.*)/(.*)" parts ${shell_and_file})
  set(script ${PROJECT_BINARY_DIR}/${CMAKE_MATCH_3}.completion)
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:mpconvert>\" completion ${CMAKE_MATCH_1}
                                OUTPUT_FILE \"${script}\" COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${script} DESTINATION share/${CMAKE_MATCH_2} RENAME ${CMAKE_MATCH_3})
endforeach()

install(FILES LICENSE README.md DESTINATION share/doc/mpconvert OPTIONAL)
install(DIRECTORY docs DESTINATION share/doc/mpconvert)
