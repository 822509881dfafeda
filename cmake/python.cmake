# The program carries the text of each script that it runs, so the two always agree, and any Python with the script's
# libraries will do.
function(embed_script layer name script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${script})
  file(READ ${PROJECT_SOURCE_DIR}/${script} script_text)
  file(CONFIGURE OUTPUT ${name}.cc @ONLY CONTENT "namespace mpconvert {
extern const char* const @name@;
const char* const @name@ = R\"python(@script_text@)python\";
}
")
  target_sources(mpconvert_${layer} PRIVATE ${PROJECT_BINARY_DIR}/${name}.cc)
endfunction()
embed_script(data kPrepareScript python/mpconvert/_prepare.py)
embed_script(runtime kSupervisorScript runtime/ort/python/supervisor.py)
embed_script(runtime kWorkerScript runtime/ort/python/worker.py)

# So does the recorder, which runs in a Python that has nothing of ours.
file(GLOB modules CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/mpconvert/_recorder/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${modules})
set(modules_text "")
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(READ ${module} text)
  string(APPEND modules_text "\"${name}\", R\"python(${text})python\",\n")
endforeach()
file(CONFIGURE OUTPUT recorder_modules.cc @ONLY CONTENT "namespace mpconvert {
extern const char* const kRecorderModules[];
const char* const kRecorderModules[] = {@modules_text@nullptr};
}
")
target_sources(mpconvert_cli PRIVATE ${PROJECT_BINARY_DIR}/recorder_modules.cc)

# The program looks for this name beside itself. In the wheel it is a script that pip points at its own Python.
find_program(MPCONVERT_BUILD_PYTHON python3)
if(MPCONVERT_BUILD_PYTHON)
  file(CREATE_LINK ${MPCONVERT_BUILD_PYTHON} ${PROJECT_BINARY_DIR}/mpconvert-python SYMBOLIC)
endif()
