# Makes the installed program FILE look for libraries only in its own tree.
file(RPATH_SET FILE "${FILE}" NEW_RPATH "$ORIGIN/../lib/mpconvert")
