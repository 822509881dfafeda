# Makes the installed FILE look for libraries only along RPATH.
file(RPATH_SET FILE "${FILE}" NEW_RPATH "${RPATH}")
