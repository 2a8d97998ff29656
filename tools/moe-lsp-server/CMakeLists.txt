moefuse_library(MoEFuseLSP MoELSPServer.cpp LINK MoEFusePipelines)
moefuse_tool(moe-lsp-server MoEFuseLSP moefuse_private_lsp_main)
