# Writes the device headers under DIRECTORY to OUTPUT as C++ strings, with a
# digest of them all for the kernel cache's key.

file(GLOB_RECURSE names RELATIVE ${DIRECTORY} ${DIRECTORY}/*.cuh ${DIRECTORY}/*.h)
foreach(name IN LISTS names)
  file(READ ${DIRECTORY}/${name} text)
  string(APPEND name_list "\"${name}\",\n")
  string(APPEND text_list "R\"header(${text})header\",\n")
endforeach()
string(SHA256 digest "${name_list}${text_list}")

file(WRITE ${OUTPUT}
  "static const char *const kHeaderNames[] = {\n${name_list}};\n"
  "static const char *const kHeaderTexts[] = {\n${text_list}};\n"
  "static const char kHeaderDigest[] = \"${digest}\";\n")
