//===- ByteOrderMark.h - Text as editors on Windows save it -----*- C++ -*-===//

#ifndef MOEFUSE_EXECUTION_BYTEORDERMARK_H
#define MOEFUSE_EXECUTION_BYTEORDERMARK_H

#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::moe {

/// The text in UTF-8 and without a byte-order mark, as MLIR's lexer wants it.
/// Damaged UTF-16 stays as it is, and the lexer refuses its first byte.
inline std::unique_ptr<llvm::MemoryBuffer>
dropByteOrderMark(std::unique_ptr<llvm::MemoryBuffer> buffer) {
  llvm::StringRef text = buffer->getBuffer();
  llvm::ArrayRef<char> bytes(text.begin(), text.end());
  std::string converted;
  if (llvm::hasUTF16ByteOrderMark(bytes) &&
      llvm::convertUTF16ToUTF8String(bytes, converted))
    text = converted;
  else if (!text.consume_front("\xEF\xBB\xBF"))
    return buffer;
  return llvm::MemoryBuffer::getMemBufferCopy(text,
                                              buffer->getBufferIdentifier());
}

} // namespace mlir::moe

#endif // MOEFUSE_EXECUTION_BYTEORDERMARK_H
