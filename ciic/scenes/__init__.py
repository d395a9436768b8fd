"""Generated scenes: simple pictures whose objects, boxes and captions are known exactly."""

from .dataset import SceneFiles, is_accurate, scene_accuracy, write_scenes

__all__ = ["SceneFiles", "is_accurate", "scene_accuracy", "write_scenes"]
