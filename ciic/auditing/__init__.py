"""The audit: does each word of a caption depend on its own object, or on the objects nearby?"""
