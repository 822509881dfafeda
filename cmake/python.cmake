# The program carries the text of the package's module that prepares inputs, so the two always agree, and any Python
# with Hugging Face's libraries will do.
set(script ${PROJECT_SOURCE_DIR}/python/mpconvert/_prepare.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
file(READ ${script} script_text)
file(CONFIGURE OUTPUT prepare_script.cc @ONLY CONTENT "namespace mpconvert {
extern const char* const kPrepareScript;
const char* const kPrepareScript = R\"python(@script_text@)python\";
}
")
target_sources(mpconvert_data PRIVATE ${PROJECT_BINARY_DIR}/prepare_script.cc)

# The program looks for this name beside itself. In the wheel it is a script that pip points at its own Python.
find_program(MPCONVERT_BUILD_PYTHON python3)
if(MPCONVERT_BUILD_PYTHON)
  file(CREATE_LINK ${MPCONVERT_BUILD_PYTHON} ${PROJECT_BINARY_DIR}/mpconvert-python SYMBOLIC)
endif()
