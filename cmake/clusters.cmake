# Gives each kernel named *_cluster_N in the file PTX clusters of N blocks. clang 22 accepts the
# attribute cluster_dims, but writes no directive for it.
file(READ ${PTX} text)
string(REGEX REPLACE "(\\.entry [a-z0-9_]+_cluster_([0-9]+)\\([^)]*\\))"
       "\\1\n.explicitcluster\n.reqnctapercluster \\2, 1, 1" marked "${text}")
if(marked STREQUAL text)
  message(FATAL_ERROR "${PTX} has no kernel named *_cluster_N.")
endif()
file(WRITE ${PTX} "${marked}")
